package answer_test

import (
	"testing"

	"github.com/stipend-run/stipend/pkg/answer"
)

func FuzzOf(f *testing.F) {
	f.Add(`So {"answer": "$1,200.00"}.`, `{"answer": 1200}`)
	f.Add(`{{"answer": [1, {"a": null}]`, "{\"answer\": \"5\nhours\"}")
	f.Fuzz(func(t *testing.T, one, other string) {
		for _, field := range []string{"", "answer"} {
			a, b := answer.Of(one, field), answer.Of(other, field)
			if a.Same(a) == a.Empty() || a.Same(b) != b.Same(a) {
				t.Fatalf("%v and %v compare unevenly", a, b)
			}
		}
	})
}
