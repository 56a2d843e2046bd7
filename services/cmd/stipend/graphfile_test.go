package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

func graphOf(t *testing.T, text string) (*pb.Graph, error) {
	path := filepath.Join(t.TempDir(), "graph")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return readGraph(path)
}

func TestATypedGraphReadsLikeItsJSON(t *testing.T) {
	want, err := graphOf(t, `{"nodes": [{"id": "1", "input": {"prompt": "007", "maxTokens": 1000}},
		{"id": "b", "after": ["1"], "needsApproval": true, "tool": "t", "input": {"arguments": {"n": 2, "Dry": false}}}]}`)
	got, typedErr := graphOf(t, `
Nodes:
  - ID: 1
    after:
    Input: {prompt: 007, max_tokens: 1_000}
  - {id: b, after: 1, NeedsApproval: Yes, tool: t, input: {Arguments: {n: 2, Dry: false}}}`)
	if err != nil || typedErr != nil || !proto.Equal(got, want) {
		t.Fatalf("got %v (%v), want %v (%v)", got, typedErr, want, err)
	}
}

func TestAFaultInAGraphIsNamedWithItsPlace(t *testing.T) {
	for text, want := range map[string]string{
		"nodes: [{id: a}, {id: b, inptu: {}}]":                   "nodes[1].inptu: unknown key; the keys here are id, skill",
		"nodes: [{id: a, input: hello}]":                         "nodes[0].input: expected keys with values",
		"nodes: [{id: a, input: {prompt: [draft]}}]":             "nodes[0].input.prompt: expected one value",
		"nodes: [{id: a, input: {maxTokens: 1k}}]":               `nodes[0].input.maxTokens: "1k" is not a whole number`,
		"nodes: [{id: a, needsApproval: maybe}]":                 `nodes[0].needsApproval: "maybe" is not true or false`,
		"nodes: [{id: a, input: {maxTokens: 1, max_tokens: 2}}]": "nodes[0].input.maxTokens: it is given twice",
		"{\"nodes\": [\n{\"idd\": 1}]}":                          `(line 2:2): unknown field "idd"`,
	} {
		if _, err := graphOf(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}
