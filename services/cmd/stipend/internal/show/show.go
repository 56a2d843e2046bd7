// Package show writes runs and tables for people. Text from users and models
// loses its control characters here, so that it cannot steer a terminal.
package show

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stipend-run/stipend/pkg/enum"
)

// Text drops control characters, but for new lines and tabs.
func Text(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, text)
}

// Line is [Text] on one line.
func Line(text string) string { return strings.Join(strings.Fields(Text(text)), " ") }

// Short is [Line], cut to some characters.
func Short(text string, width int) string {
	if runes := []rune(Line(text)); len(runes) > width {
		return string(runes[:width-1]) + "…"
	}
	return Line(text)
}

// Word gives an enum's value without its prefix, in lower case, and "-" for none.
func Word(value protoreflect.Enum) string { return cmp.Or(enum.Word(value), "-") }

// Time gives a moment in local time, and "-" for none.
func Time(t *timestamppb.Timestamp) string {
	if t == nil {
		return "-"
	}
	return t.AsTime().Local().Format(time.DateTime)
}

// Table writes rows in aligned columns.
func Table(w io.Writer, rows [][]string) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			if row[i] = Line(cell); row[i] == "" {
				row[i] = "-"
			}
		}
		_, _ = fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	_ = table.Flush()
}

// JSON writes a message as the API does, indented or on one line.
func JSON(w io.Writer, message proto.Message, indent bool) error {
	data, err := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(message)
	if err != nil {
		return err
	}
	var out bytes.Buffer // protojson's own spacing varies on purpose
	if indent {
		err = json.Indent(&out, data, "", "  ")
	} else {
		err = json.Compact(&out, data)
	}
	if err == nil {
		_, err = fmt.Fprintln(w, out.String())
	}
	return err
}
