package eval

import (
	"slices"
	"strings"
	"testing"
)

func TestTaskSetsAsPeopleSaveThem(t *testing.T) {
	want := []Task{{"1", "Add 1, 2; go", "3.0"}, {"2", `Say "hi"`, ""}}
	for _, text := range []string{
		`{"prompt": "Add 1, 2; go", "expected": 3.0, "level": [1]}` + "\r\n\r\n" + `{"id": 2, "Question": "Say \"hi\"", "gold": null}`,
		"prompt,expected\n\"Add 1, 2; go\",3.0\n\"Say \"\"hi\"\"\"",
		"\r\nID, Task , Answer, Expected,\r\n1, \"Add 1, 2; go\", no, 3.0,\r\n,,,,\r\n2,\"Say \"\"hi\"\"\",,,\r\n",
		"input;target\r\"Add 1, 2; go\";3.0\r\"Say \"\"hi\"\"\";\r",
		"id\tprompt\texpected\n\tAdd 1, 2; go\t3.0\n\t\"Say \"\"hi\"\"\"\t\n",
	} {
		if got, err := ReadTasks(text); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}

func TestBadTaskSets(t *testing.T) {
	for text, want := range map[string]string{
		"\n":                                  "no tasks",
		"prompt\n":                            "no tasks",
		"text,label\na,b":                     "no field is named prompt",
		"question,input\na,b":                 `both "question" and "input"`,
		"prompt,answer,gold\na,b,c":           "may be the expected",
		"prompt\nAdd 1, 2":                    "line 2 has 2 cells",
		"prompt,expected\n\"open,1\nb,2":      "line 2",
		"id,prompt\na,x\n\na,y":               `line 4: id "a" is on line 2 too`,
		"prompt,expected\n,1":                 "line 2: the prompt is empty",
		`{"prompt": "a"}` + "\n" + `{"pro`:    "line 2 is not one JSON object",
		`[{"prompt": "a"}]`:                   "a line of its own",
		`{"prompt": [{"role": "user"}]}`:      "not text",
		"prompt" + strings.Repeat("\na", 2e5): "at most 100000",
	} {
		if _, err := ReadTasks(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}
