package answer_test

import (
	"strings"
	"testing"

	"github.com/stipend-run/stipend/pkg/answer"
)

func TestSame(t *testing.T) {
	for want, pairs := range map[bool]string{
		true: `$1,200.00|1200;20 cups|20;1 Cup|1 cups;60%|60;-$5|-5;.5|0.50;Paris.| paris;a  b|A B;{"a":1,"b":2}|{ "b": 2, "a": 1 };` + "caf\u00e9|cafe\u0301",
		false: `|;5 hours|5 days;$5|€5;5 million|5;5 k|5;5 ms|5 m;1,5|15;007|7;-5|5;2 pm|2;1/2|0.5;86 and 42|86;not 5|5;` +
			`9007199254740993|9007199254740992`,
	} {
		for pair := range strings.SplitSeq(pairs, ";") {
			left, right, _ := strings.Cut(pair, "|")
			if a, b := answer.Of(left, ""), answer.Of(right, ""); a.Same(b) != want || b.Same(a) != want {
				t.Errorf("%q and %q: want %t", left, right, want)
			}
		}
	}
}

func TestField(t *testing.T) {
	for reply, want := range map[string]string{
		`{"r": {"a": "7"}}`: "7",
		"With {x} in mind:\n```json\n{\"why\": \"one\ntwo }\", \"r\": {\"a\": 7.0}}\n```": "7",
		`{"r": {"a": null}}`:           "",
		`{"other": {"r": {"a": 7}}}`:   "",
		"7":                            "",
		strings.Repeat("{", 1_000_000): "",
	} {
		if got := answer.Of(reply, "r.a"); got != answer.Of(want, "") {
			t.Errorf("%.80q: got %v, want %q", reply, got, want)
		}
	}
}
