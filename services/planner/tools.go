package planner

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

var (
	address = regexp.MustCompile(`https?://[^\s<>"'` + "`" + `]+`)
	// cues are words that call for a built-in tool, and the tools that such work may need.
	cues = []struct {
		words *regexp.Regexp
		tools []string
	}{
		{regexp.MustCompile(`(?i)\b(search|look up|latest|news)\b`), []string{config.WebSearch, config.FetchURL}},
		{regexp.MustCompile(`(?i)\bremind(er)?\b`), []string{config.CreateReminder}},
		{regexp.MustCompile(`(?i)\b(read|files?|folder|directory)\b`), []string{config.ReadFile, config.ListFiles}},
		{regexp.MustCompile(`(?i)\b(fix|edit|refactor|write .*\bfile)\b`), []string{config.WriteFile, config.ReadFile, config.ListFiles, config.RunCommand}},
		{regexp.MustCompile(`(?i)\b(run|tests?)\b`), []string{config.RunCommand}},
	}
)

// offered keeps the tools that the run may use, and none unless it may use the first.
func offered(req *pb.PlanRequest, names ...string) []string {
	missing := func(name string) bool {
		return !slices.ContainsFunc(req.GetTools(), func(t *pb.PlanRequest_Skill) bool { return t.GetName() == name })
	}
	if missing(names[0]) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(names), missing)
}

// withTools plans a goal that names an agent, a tool or addresses, or has a cue. For any other, it returns nil.
func withTools(req *pb.PlanRequest) *pb.GraphPatch {
	goal := req.GetGoal()[:min(len(req.GetGoal()), goalBytes)]
	prose := address.ReplaceAllString(goal, " ")
	words := strings.FieldsFunc(prose, func(r rune) bool { return strings.ContainsRune(" \t\r\n.,;:!?\"'`()@", r) })
	task := &pb.NodeSpec{Id: "work", Skill: "agent", Input: &pb.NodeInput{Prompt: "Do what the goal asks."}}
	for _, agent := range req.GetAgents() {
		if slices.Contains(words, agent.GetName()) {
			task.Agent = agent.GetName()
			return &pb.GraphPatch{Add: []*pb.NodeSpec{task}, Reason: "the goal names an agent"}
		}
	}
	var tools []string
	for _, tool := range req.GetTools() {
		if server, _, _ := strings.Cut(tool.GetName(), config.MCPSeparator); slices.Contains(words, tool.GetName()) || slices.Contains(words, server) {
			tools = append(tools, tool.GetName())
		}
	}
	fetches := fetchesOf(req, goal)
	for _, cue := range cues {
		if cue.words.MatchString(prose) && (fetches == nil || cue.tools[0] != config.ReadFile) { // "read" then means the pages
			tools = append(tools, offered(req, cue.tools...)...)
		}
	}
	switch {
	case len(tools) > 0:
		if fetches != nil {
			tools = append(tools, config.FetchURL)
		}
		task.Input.Tools = slices.Compact(slices.Sorted(slices.Values(tools)))
		return &pb.GraphPatch{Add: []*pb.NodeSpec{task}, Reason: "the goal calls for tools"}
	case fetches != nil:
		return &pb.GraphPatch{Add: fetches, Reason: "read each page that the goal names"}
	}
	return nil
}

// fetchesOf gives a node for each address in a goal, as far as there is room.
func fetchesOf(req *pb.PlanRequest, goal string) (nodes []*pb.NodeSpec) {
	var seen []string
	for _, found := range address.FindAllString(goal, -1) {
		// Punctuation after an address belongs to the sentence, and so does a bracket that it did not open.
		if found = strings.TrimRight(found, ".,;:!?]"); !strings.Contains(found, "(") {
			found = strings.TrimRight(found, ").,;:!?")
		}
		if !slices.Contains(seen, found) && len(nodes) < int(req.GetRoom()) && offered(req, config.FetchURL) != nil {
			arguments := &structpb.Struct{Fields: map[string]*structpb.Value{"url": structpb.NewStringValue(strings.ToValidUTF8(found, ""))}}
			seen, nodes = append(seen, found), append(nodes, &pb.NodeSpec{
				Id: fmt.Sprintf("fetch-%d", len(nodes)+1), Tool: config.FetchURL, Input: &pb.NodeInput{Arguments: arguments},
			})
		}
	}
	return nodes
}
