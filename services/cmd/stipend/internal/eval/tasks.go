// Package eval compares ways of answering a set of tasks, and tunes a cascade.
//
// It is a client like any other. Each answer and each judgement is a run with a
// ceiling of its own, and what a task expects goes only into the run that scores it.
package eval

import (
	"cmp"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

const mostTasks = 100_000

// Task is one row of a task set.
type Task struct{ ID, Prompt, Expected string }

// The names that a task's fields go by. The first of each wins over the others.
var (
	promptNames   = []string{"prompt", "task", "question", "input"}
	expectedNames = []string{"expected", "expectation", "answer", "gold", "target", "reference"}
)

// taskSet gathers tasks, and the line of each id.
type taskSet struct {
	tasks []Task
	lines map[string]int
}

// ReadTasks reads JSON Lines, or CSV with a header. Other fields are ignored.
func ReadTasks(text string) ([]Task, error) {
	set := &taskSet{lines: map[string]int{}}
	read := set.readCSV
	if start := strings.TrimSpace(text); strings.HasPrefix(start, "{") || strings.HasPrefix(start, "[") {
		read = set.readJSONL
	}
	if !strings.Contains(text, "\n") { // as Excel for Mac saves it
		text = strings.ReplaceAll(text, "\r", "\n")
	}
	if err := read(text); err != nil {
		return nil, err
	} else if len(set.tasks) == 0 {
		return nil, errors.New("it has no tasks")
	}
	return set.tasks, nil
}

func (s *taskSet) readJSONL(text string) error {
	number := 0
	for line := range strings.Lines(text) {
		if number++; strings.TrimSpace(line) == "" {
			continue
		}
		object := gjson.Parse(line)
		if !json.Valid([]byte(line)) || !object.IsObject() {
			return fmt.Errorf(`line %d is not one JSON object: write each task on a line of its own, like {"prompt": "...", "expected": "..."}`, number)
		}
		var names, values []string
		object.ForEach(func(key, value gjson.Result) bool {
			if value.Type == gjson.Number {
				value.Type, value.Str = gjson.String, value.Raw // its digits as they are
			}
			names, values = append(names, key.Str), append(values, value.String())
			return true
		})
		at, err := columnsOf(names)
		if err == nil && object.Get(gjson.Escape(names[at.prompt])).Type == gjson.JSON {
			err = errors.New("the prompt is a list or an object, not text")
		} else if err == nil {
			err = s.add(number, at, values)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
	}
	return nil
}

// readCSV takes the separator under which the header names a prompt. Spreadsheets choose it by locale.
func (s *taskSet) readCSV(text string) (err error) {
	for _, separator := range "\t;," {
		reader := csv.NewReader(strings.NewReader(text))
		reader.Comma, reader.FieldsPerRecord, reader.TrimLeadingSpace = separator, -1, separator != '\t'
		var header []string
		if header, err = nextRow(reader); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			continue
		}
		var at columns
		if at, err = columnsOf(header); err == nil && (len(header) > 1 || separator == ',') {
			return s.readRows(reader, at, len(header))
		} else if err != nil && !errors.Is(err, errNoPrompt) {
			break
		}
	}
	return fmt.Errorf("its first line is neither a JSON object nor a CSV header: %w", err)
}

func blank(cells []string) bool { return strings.TrimSpace(strings.Join(cells, "")) == "" }

func nextRow(reader *csv.Reader) ([]string, error) {
	for {
		if row, err := reader.Read(); err != nil || !blank(row) {
			return row, err
		}
	}
}

func (s *taskSet) readRows(reader *csv.Reader, at columns, width int) error {
	for {
		row, err := nextRow(reader)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf(`%w: put a cell that has quotes in quotes, and double those inside it`, err)
		}
		line, _ := reader.FieldPos(0)
		if len(row) > width && !blank(row[width:]) {
			return fmt.Errorf("line %d has %d cells, and the header has %d: put a cell that has a %q in quotes", line, len(row), width, reader.Comma)
		} else if err := s.add(line, at, row); err != nil {
			return fmt.Errorf("line %d: %w", line, err)
		}
	}
}

// columns are the places of a task's fields, and -1 for one that is absent.
type columns struct{ id, prompt, expected int }

var errNoPrompt = fmt.Errorf("no field is named %s", strings.Join(promptNames, " or "))

func columnsOf(header []string) (at columns, err error) {
	find := func(names ...string) int {
		var found []int
		for _, choices := range [][]string{names[:1], names} {
			for i, name := range header {
				if slices.Contains(choices, strings.ToLower(strings.TrimSpace(name))) {
					found = append(found, i)
				}
			}
			if len(found) > 1 {
				err = fmt.Errorf("both %q and %q may be the %s: give that name to one alone", header[found[0]], header[found[1]], names[0])
			}
			if len(found) > 0 {
				return found[0]
			}
		}
		return -1
	}
	if at = (columns{find("id"), find(promptNames...), find(expectedNames...)}); at.prompt < 0 {
		return at, errNoPrompt
	}
	return at, err
}

func (s *taskSet) add(line int, at columns, row []string) error {
	cell := func(i int) string {
		if i < 0 || i >= len(row) {
			return ""
		}
		return strings.TrimSpace(row[i])
	}
	task := Task{ID: cmp.Or(cell(at.id), strconv.Itoa(len(s.tasks)+1)), Prompt: cell(at.prompt), Expected: cell(at.expected)}
	switch {
	case task.Prompt == "":
		return errors.New("the prompt is empty")
	case s.lines[task.ID] != 0:
		return fmt.Errorf("id %.80q is on line %d too", task.ID, s.lines[task.ID])
	case len(s.tasks) == mostTasks:
		return fmt.Errorf("a task set has at most %d tasks", mostTasks)
	}
	s.tasks, s.lines[task.ID] = append(s.tasks, task), line
	return nil
}
