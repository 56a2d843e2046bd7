package tools

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	ics "github.com/arran4/golang-ical"

	"github.com/stipend-run/stipend/pkg/config"
)

var reminderArguments = Arguments(`"title": {"type": "string", "minLength": 1}, "notes": {"type": "string"},
	"when": {"type": "string", "description": "A date like 2030-05-17, or a time with its offset like 2030-05-17T09:00:00+02:00"},
	"days_before": {"type": "array", "items": {"type": "integer", "minimum": 1, "maximum": 366}, "maxItems": 10, "description": "Earlier alarms"},
	"yearly": {"type": "boolean"}`, "title", "when")

// createReminder names its event and its file after the call, so a repeat makes no second one.
func createReminder(_ *Box, cfg *config.Tools) *Tool {
	return &Tool{Description: "Make a calendar reminder, as an .ics file.", Arguments: reminderArguments(), Do: func(_ context.Context, call *Call) Result {
		calendar := ics.NewCalendarFor("Stipend")
		event := calendar.AddEvent(call.Key + "@stipend")
		if day, err := time.Parse(time.DateOnly, call.text("when")); err == nil {
			event.SetAllDayStartAt(day)
		} else if moment, err := time.Parse(time.RFC3339, call.text("when")); err == nil {
			event.SetStartAt(moment)
		} else {
			return failed("when is %.60q: write it like 2030-05-17 or 2030-05-17T09:00:00+02:00", call.text("when"))
		}
		event.SetDtStampTime(call.Started)
		// The library escapes only this form of a line's end.
		lines := strings.NewReplacer("\r\n", "\n", "\r", "\n")
		title := lines.Replace(call.text("title"))
		if event.SetSummary(title); call.text("notes") != "" {
			event.SetDescription(lines.Replace(call.text("notes")))
		}
		if call.Arguments["yearly"] == true {
			event.AddRrule("FREQ=YEARLY")
		}
		triggers := []string{"PT0S"}
		earlier, _ := call.Arguments["days_before"].([]any)
		for _, number := range earlier {
			days, _ := number.(json.Number).Float64()
			triggers = append(triggers, fmt.Sprintf("-P%.0fD", days))
		}
		for _, trigger := range triggers {
			alarm := event.AddAlarm()
			alarm.SetAction(ics.ActionDisplay)
			alarm.SetTrigger(trigger)
			alarm.SetDescription(title)
		}
		result := Result{Output: calendar.Serialize(ics.WithNewLineWindows)}
		if dir := cfg.Builtin.CreateReminder.Dir; dir != "" {
			result.Source = filepath.Join(call.Tenant, call.Key+".ics")
			path := filepath.Join(dir, result.Source)
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o750), os.WriteFile(path, []byte(result.Output), 0o600)); err != nil {
				return failed("%w", err)
			}
		}
		return result
	}}
}
