package planner

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
)

const maxSubjectWords = 6

var (
	comparison = regexp.MustCompile(`(?i)^\s*(?:please\s+)?(?:compare|contrast|rank|research)\s+(.+?)(?:\s+(?:for|on|by|in terms of|as)\s.*|[:?!\n].*|\.\s.*|\.?\s*)$`)
	separator  = regexp.MustCompile(`(?i)\s*,\s*(?:and\s+|or\s+)?|\s+(?:and|with|or|vs\.?|versus)\s+`)
)

// byRule is the deterministic planner. A goal that compares things gets a
// researcher for each and a distiller, if the money reaches. One that calls
// for tools gets them (tools.go), and any other goes straight to the answer.
// It plans once, and the executor adds the answer when the nodes have ended.
func byRule(req *pb.PlanRequest, quote *pb.QuoteResponse, why string) *pb.PlanResponse {
	patch := &pb.GraphPatch{Reason: "answer with what there is"}
	subjects := subjectsOf(req.GetGoal())
	calls := len(subjects) + 1
	if len(req.GetNodes()) == 0 && len(subjects) > 1 && calls <= int(req.GetRoom()) &&
		hold(quote, quote.GetTiers()[0].GetName()) <= money.Of(quote.GetLeft())/money.Amount(calls) {
		brief := &pb.NodeSpec{Id: "distill", Skill: "distiller", Input: &pb.NodeInput{Prompt: "Set the findings side by side."}}
		for i, subject := range subjects {
			id := fmt.Sprintf("research-%d", i+1)
			patch.Add = append(patch.Add, &pb.NodeSpec{Id: id, Skill: "researcher", Input: &pb.NodeInput{Prompt: "Research " + subject + "."}})
			if tools := offered(req, config.WebSearch, config.FetchURL); tools != nil {
				patch.Add[i].Skill, patch.Add[i].Input.Tools = "agent", tools
			}
			brief.After = append(brief.After, id)
		}
		patch.Add, patch.Reason = append(patch.Add, brief), "research each subject, then compare"
	} else if len(req.GetNodes()) == 0 {
		patch = cmp.Or(withTools(req), patch)
	}
	if why != "" {
		patch.Reason = why + ": " + patch.GetReason()
	}
	return &pb.PlanResponse{Planner: pb.Planner_PLANNER_DETERMINISTIC, Outcome: &pb.PlanResponse_Patch{Patch: patch}}
}

// subjectsOf finds the things that a goal's first line asks to compare.
func subjectsOf(goal string) []string {
	line, _, _ := strings.Cut(strings.TrimSpace(goal[:min(len(goal), goalBytes)]), "\n")
	found := comparison.FindStringSubmatch(line)
	if found == nil || address.MatchString(line) {
		return nil
	}
	subjects := separator.Split(found[1], -1)
	for _, subject := range subjects {
		if words := len(strings.Fields(subject)); words == 0 || words > maxSubjectWords {
			return nil
		}
	}
	return subjects
}
