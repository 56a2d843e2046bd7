package server_test

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/simulator"
)

func memoryNode(id, skill, prompt string, arguments map[string]any, after ...string) *pb.NodeSpec {
	spec := &pb.NodeSpec{Id: id, Skill: skill, After: after, Input: &pb.NodeInput{Prompt: prompt}}
	if arguments != nil {
		spec.Input.Arguments, _ = structpb.NewStruct(arguments)
	}
	return spec
}

func TestSkillsRememberIndexAndRecall(t *testing.T) {
	folder := t.TempDir()
	e := newEnv(t, testbed.Echo, files{"memory.yaml": embedding["memory.yaml"], "tools.yaml": "folders: {docs: " + folder + "}"})
	e.must(files{"guide.md": sections("otters", "herons")}.Write(folder))
	wrote := e.run(&pb.StartRunRequest{Principal: "acme/web", Graph: graphOf(
		testbed.Node("badgers"),
		memoryNode("keep", "remember", "", nil, "badgers"),
		memoryNode("note", "remember", "private voles", map[string]any{"scope": "run", "kind": "working"}),
		memoryNode("file", "index", "", map[string]any{"path": "guide.md"}),
		memoryNode("own", "recall", "voles", map[string]any{"limit": 1}, "note"),
	)})
	equal(t, "writing", outline(wrote), "completed: badgers=succeeded keep=succeeded note=succeeded file=succeeded own=succeeded")
	contains(t, wrote.GetAnswer(), "Remembered as m-", "version 1, 2 chunks", "private voles")
	equal(t, "hops", wrote.GetLedger().GetHops(), 5)

	ask := graphOf(memoryNode("ask", "recall", "badgers herons voles", nil))
	read := e.run(&pb.StartRunRequest{Principal: "acme/web/ann", Graph: ask})
	if contains(t, read.GetAnswer(), "re: badgers", "from docs/guide.md, On herons]\nAll about herons."); strings.Contains(read.GetAnswer(), "voles") {
		t.Errorf("another run's note was recalled: %s", read.GetAnswer())
	}
	other := e.run(&pb.StartRunRequest{Principal: "acme/sales", Graph: ask})
	equal(t, "another project", other.GetAnswer(), "Memory has nothing on this.")
	poor := e.run(&pb.StartRunRequest{Principal: "acme/web", Budget: "0.000000001", Graph: ask})
	contains(t, poor.GetAnswer(), "re: badgers", "Matched by words alone")
	e.matchesBill(wrote, read, other, poor)

	out := e.run(&pb.StartRunRequest{Graph: graphOf(memoryNode("out", "index", "", map[string]any{"path": "../x.md"}))})
	contains(t, outline(out)+out.GetNodes()[0].GetError(), "out=failed", "is refused")
}

func TestAModelWritesMemoryOnlyIfTheToolIsOn(t *testing.T) {
	e := newEnv(t, func(r *request) reply {
		if r.Body.Get(`messages.#(role=="tool")`).Exists() {
			return reply{Text: "done"}
		}
		return reply{ToolCalls: []simulator.ToolCall{{Name: "remember", Arguments: `{"text": "Stoats are shy."}`}}}
	}, nil)
	agent := &pb.StartRunRequest{Graph: graphOf(&pb.NodeSpec{Id: "a", Skill: "agent", Input: &pb.NodeInput{Prompt: "learn"}})}
	e.run(agent)
	equal(t, "by default", e.recall("stoat"), "")
	e.must(files{"tools.yaml": "builtin: {remember: {enabled: true}}"}.Write(e.options.ConfigDir))
	e.must(e.server.Reload())
	e.run(agent)
	e.run(agent)
	equal(t, "once it is on", e.recall("stoat"), "Stoats are shy.")
}
