package server_test

import (
	"fmt"
	"strings"
	"testing"

	"connectrpc.com/connect/v2"
	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/simulator"
)

// byAnswer has each judge do what the answer says for its model, as in "small:yes large:junk".
func byAnswer(r *request) reply {
	if !simulator.IsJudging(r) {
		return reply{Text: r.Prompt}
	}
	switch answer := gjson.Get(r.Prompt, "answer").Str; {
	case strings.Contains(answer, r.Model+":yes"), strings.Contains(answer, r.Model+":late") && strings.Contains(r.Prompt, "could not be used"):
		return simulator.Vote(r, 1, "good")
	case strings.Contains(answer, r.Model+":no"):
		return simulator.Vote(r, 0.25, "bad")
	case strings.Contains(answer, r.Model+":down"):
		return reply{Status: 400, Text: "down"}
	}
	return reply{Text: "I like it."}
}

func judgeNode(answer, answeredBy string) *pb.NodeSpec {
	return &pb.NodeSpec{Id: "j", Skill: "judge", Input: &pb.NodeInput{Prompt: "task", Answer: answer, AnsweredBy: answeredBy}}
}

func (e *env) verdict(run *pb.Run) string {
	e.t.Helper()
	v := new(pb.Verdict)
	e.must(protojson.Unmarshal([]byte(run.GetAnswer()), v))
	return fmt.Sprintf("%s agreement=%.2f disputed=%t self=%t calls=%d", word(v.GetStatus()), v.GetAgreement(), v.GetDisputed(), v.GetSelfJudged(), run.GetLedger().GetAttempts())
}

func TestPanelVerdicts(t *testing.T) {
	e := newEnv(t, byAnswer, files{"evals.yaml": "judge: {panel: [pebble, mock/medium, boulder]}"})
	var runs []*pb.Run
	for _, c := range [][3]string{
		{"small:yes medium:yes large:yes", "", "resolved agreement=1.00 disputed=false self=false calls=3"},
		{"small:yes medium:no large:no", "mock/large", "unresolved agreement=0.67 disputed=true self=true calls=3"},
		{"small:yes medium:yes large:no", "mock/flat", "resolved agreement=0.67 disputed=true self=false calls=3"},
		{"small:late medium:down large:junk", testbed.Dear, "resolved agreement=1.00 disputed=false self=false calls=5"},
		{"small:junk medium:down large:down", "", "failed agreement=0.00 disputed=false self=false calls=4"},
		{" \n", "", "unresolved agreement=0.00 disputed=false self=false calls=0"},
	} {
		runs = append(runs, e.run(&pb.StartRunRequest{Budget: "1", Graph: graphOf(judgeNode(c[0], c[1]))}))
		equal(t, c[0], e.verdict(runs[len(runs)-1]), c[2])
	}
	e.matchesBill(runs...)
	equal(t, "the node's cost", runs[0].GetNodes()[0].GetCost(), runs[0].GetLedger().GetSpent())
	equal(t, "hops", runs[0].GetLedger().GetHops(), 1)
}

func TestJudgeNodeInAGraph(t *testing.T) {
	e := newEnv(t, byAnswer, files{"evals.yaml": "judge: {panel: [boulder]}"})
	judge := judgeNode("", "")
	judge.After = []string{"a"}
	answering := testbed.Node("a")
	answering.Input.Prompt = "large:yes"
	contains(t, e.verdict(e.run(&pb.StartRunRequest{Budget: "1", Graph: graphOf(answering, judge)})), "resolved agreement=1.00")

	// The cheaper tier would fit, but a judge is never downgraded.
	poor := e.run(&pb.StartRunRequest{Budget: "0.02", Graph: graphOf(judgeNode("large:yes small:yes", ""))})
	equal(t, "out of money", outline(poor)+" "+poor.GetLedger().GetSpent(), "exhausted: j=refused 0")

	answering.Input.Expected = "42"
	_, err := e.Runs.StartRun(e.ctx, &pb.StartRunRequest{Graph: graphOf(answering)})
	refused(t, err, connect.CodeInvalidArgument, "are for the judge skill")
}
