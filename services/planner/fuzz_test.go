package planner

import (
	"testing"

	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// FuzzParse checks that a model's patch can be sent and journalled, and sets no money.
func FuzzParse(f *testing.F) {
	f.Add(`Here: {"add": [{"id": "a", "skill": "llm", "prompt": "p", "after": ["b"], "kind": "Explore"}], "connect": [{"from": "a", "to": "b"}], "finish": true}`)
	f.Add("{\"add\": [{\"id\": \"\xff\", \"tool\": \"t\", \"arguments\": {\"n\": [1, null]}}, {\"budget\": \"9\"}], \"cancel\": [null]}")
	f.Fuzz(func(t *testing.T, reply string) {
		patch, err := parse(&pb.Result{Text: reply})
		if err != nil {
			return
		}
		if _, err := proto.Marshal(patch); err != nil {
			t.Fatal(err)
		}
		for _, node := range patch.GetAdd() {
			if node.GetInput().GetBudget() != "" || node.GetInput().GetMaxTokens() != 0 {
				t.Fatalf("the model set %v", node)
			}
		}
	})
}
