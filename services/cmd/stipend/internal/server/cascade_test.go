package server_test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"connectrpc.com/connect/v2"
	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/simulator"
)

var threeRungs = []string{testbed.Cheap, "mock/medium", testbed.Dear}

// byPrompt has each model say what the prompt says for it, as in "small=bad large=good". The judge passes what is good.
func byPrompt(r *request) reply {
	if simulator.IsJudging(r) {
		switch gjson.Get(r.Prompt, "answer").Str {
		case "good":
			return simulator.Vote(r, 1, "fine")
		case "odd":
			return reply{Text: "no idea"}
		}
		return simulator.Vote(r, 0, "it is wrong")
	}
	switch said := regexp.MustCompile(r.Model + `=(\S*)`).FindStringSubmatch(r.Prompt)[1]; {
	case said == "down":
		return reply{Status: 400, Text: "down"}
	case said == "cut":
		return reply{Text: "good", Truncated: true}
	case said == "learns" && strings.Contains(r.Prompt, "it is wrong"):
		return reply{Text: "good"}
	default:
		return reply{Text: said}
	}
}

func climbing(prompt string, cascade *pb.Cascade) *pb.StartRunRequest {
	return &pb.StartRunRequest{Budget: "1", Graph: graphOf(&pb.NodeSpec{Id: "n", Cascade: cascade, Input: &pb.NodeInput{Prompt: prompt}})}
}

// climb is a run's state, its answer, its first node's rungs with a star on the chosen one, and its number of holds.
func climb(run *pb.Run) string {
	text := word(run.GetState()) + " " + run.GetAnswer()
	for _, step := range run.GetNodes()[0].GetSteps() {
		text += " " + step.GetRung() + map[bool]string{true: "*"}[step.GetChosen()]
	}
	return fmt.Sprint(text, " ", run.GetLedger().GetAttempts())
}

func (e *env) climbs(cascade *pb.Cascade, cases map[string]string) (runs []*pb.Run) {
	e.t.Helper()
	for prompt, want := range cases {
		run := e.run(climbing(prompt, cascade))
		equal(e.t, prompt, climb(run), want)
		equal(e.t, prompt+": the node's cost", run.GetNodes()[0].GetCost(), run.GetLedger().GetSpent())
		runs = append(runs, run)
	}
	return runs
}

func TestCascadeWithTheJudge(t *testing.T) {
	e := newEnv(t, byPrompt, nil)
	runs := e.climbs(&pb.Cascade{}, map[string]string{
		"small=good":           "completed good pebble* 2",
		"small=bad large=best": "completed best pebble boulder* 3",
		"small=odd large=best": "completed best pebble boulder* 4",
		"small= large=best":    "completed best pebble boulder* 2",
		"small=cut large=best": "completed best pebble boulder* 2",
		"small=down large=ok":  "completed ok pebble boulder* 2",
		"small=bad large=down": "failed  pebble boulder 3",
	})
	runs = append(runs, e.climbs(&pb.Cascade{Ladder: strings.Fields(strings.Repeat("pebble ", 8))}, map[string]string{
		"small=learns": "completed good pebble pebble* 4",
		"small=bad":    "completed bad" + strings.Repeat(" pebble", 8) + "* 15",
	})...)
	e.matchesBill(runs...)
}

func TestCascadeWithAgreement(t *testing.T) {
	e := newEnv(t, byPrompt, files{"evals.yaml": "cascades: {same: {ladder: [pebble, pebble, boulder], field: a}}"})
	e.matchesBill(e.climbs(&pb.Cascade{Name: "same", Ladder: threeRungs, Check: "Agreement"}, map[string]string{
		`small={"a":"$1,200"} medium={"a":1200}`:   `completed {"a":1200} pebble mock/medium* 2`,
		`small={"a":1} medium={"a":2} large=three`: "completed three pebble mock/medium boulder* 3",
		`small={"b":1} medium={"b":1} large=three`: "completed three pebble mock/medium boulder* 3",
		`small=down medium={"a":2} large=three`:    "completed three pebble mock/medium boulder* 3",
	})...)
}

func TestCascadeWithASchemaOrATool(t *testing.T) {
	api := newToolAPI(t)
	e := newEnv(t, byPrompt, api.with(files{"evals.yaml": `cascades:
  shaped: {check: schema, schema: {type: array, minItems: 2}}
  tested: {tool: buy, arguments: {code: "{{answer}}"}, pass: '"code":"good"'}`}))
	e.climbs(&pb.Cascade{Name: "shaped"}, map[string]string{
		"small=see:[1,2]":       "completed [1,2] pebble* 1",
		"small=[1] large=[1,2]": "completed [1,2] pebble boulder* 2",
		"small=[1] large=[2]":   "failed  pebble boulder 2",
	})
	e.climbs(&pb.Cascade{Name: "tested"}, map[string]string{
		"small=good":           "completed good pebble* 2",
		"small=bad large=good": "completed good pebble boulder* 4",
		"small=bad large=poor": "failed  pebble boulder 4",
	})
	equal(t, "the tool's calls", strings.Count(api.got(), "/buy"), 5)

	poor := climbing("small=bad large=good", &pb.Cascade{Name: "tested"})
	poor.Budget = "0.02"
	equal(t, "an answer that failed a strict check never stands", climb(e.run(poor)), "exhausted  pebble boulder 2")
}

func TestCascadeAtItsCeiling(t *testing.T) {
	e := newEnv(t, byPrompt, nil)
	request := climbing("small=bad large=best", &pb.Cascade{})
	request.Budget = "0.02"
	poor := e.run(request)
	equal(t, "the cheap answer stands, as a partial one", fmt.Sprint(climb(poor), poor.GetPartial(), poor.GetNodes()[0].GetTier()), "exhausted bad pebble* boulder 2truepebble")

	request.Pause = true
	paused := e.run(request)
	equal(t, "paused", word(paused.GetState()), "waiting")
	e.restart()
	done := e.topUp(paused.GetId(), "1")
	equal(t, "topped up, with nothing bought again", climb(done), "completed best pebble boulder* 3")
	e.matchesBill(poor, done)

	forked, err := e.Runs.ForkRun(e.ctx, &pb.ForkRunRequest{RunId: poor.GetId(), Budget: "1", Ladder: []string{testbed.Dear}, Wait: true})
	e.must(err)
	equal(t, "a fork climbs its own ladder", climb(forked.GetRun()), "completed best boulder* 1")
}

func TestCascadesKeepTheirCeilingsAndQuotes(t *testing.T) {
	e := newEnv(t, byPrompt, nil)
	var runs []*pb.Run
	for seed := range uint64(40) {
		rng := rand.New(rand.NewPCG(seed, 0))
		said := func() string { return []string{"good", "bad", "odd", "cut", ""}[rng.IntN(5)] }
		request := climbing(fmt.Sprintf("small=%s medium=%s large=%s", said(), said(), said()), &pb.Cascade{Ladder: threeRungs, Check: []string{"judge", "agreement"}[seed%2]})
		request.Budget, request.DryRun = fmt.Sprintf("0.%03d", rng.IntN(90)), true
		quoted, err := e.Runs.StartRun(e.ctx, request)
		e.must(err)
		request.DryRun = false
		run := e.run(request)
		var held money.Amount
		for _, charge := range run.GetLedger().GetCharges() {
			held += money.Of(charge.GetHeld())
		}
		if runs = append(runs, run); held > money.Of(quoted.GetQuote().GetWorstCase()) {
			t.Errorf("seed %d: it held %v, and the quote was %s", seed, held, quoted.GetQuote().GetWorstCase())
		}
		equal(t, fmt.Sprint("seed ", seed, ": a refusal makes it partial"), run.GetPartial(), len(run.GetLedger().GetRefusals()) > 0)
	}
	e.matchesBill(runs...)
}

func TestRoleCascades(t *testing.T) {
	e := newEnv(t, byPrompt, files{"evals.yaml": "cascades: {up: {ladder: [pebble, boulder]}}\nrole_cascades: {llm: up}"})
	request := climbing("small=bad large=best", nil)
	equal(t, "by role", climb(e.run(request)), "completed best pebble boulder* 3")
	request.Graph.Nodes[0].Tier = testbed.Cheap
	equal(t, "a named tier wins", climb(e.run(request)), "completed bad 1")
}

func TestBadCascadesAreRefused(t *testing.T) {
	e := newEnv(t, byPrompt, newToolAPI(t).with(nil))
	for want, node := range map[string]*pb.NodeSpec{
		"not a cascade of evals.yaml": {Cascade: &pb.Cascade{Name: "nope"}},
		"is not a tier":               {Cascade: &pb.Cascade{Ladder: []string{"pebbel"}}},
		"has no price":                {Cascade: &pb.Cascade{Ladder: []string{"mock/new"}}},
		"at least three":              {Cascade: &pb.Cascade{Field: "a"}},
		"needs a schema":              {Cascade: &pb.Cascade{Check: "schema"}},
		"a regular expression":        {Cascade: &pb.Cascade{Tool: "buy"}},
		"are for the tool check":      {Cascade: &pb.Cascade{Arguments: &structpb.Struct{}}},
		"keep one":                    {Cascade: &pb.Cascade{}, Tier: testbed.Dear},
		"one model call":              {Cascade: &pb.Cascade{}, Skill: "agent"},
	} {
		node.Id, node.Input = "n", &pb.NodeInput{Prompt: "p"}
		_, err := e.Runs.StartRun(e.ctx, &pb.StartRunRequest{Graph: graphOf(node)})
		refused(t, err, connect.CodeInvalidArgument, want)
	}
	equal(t, "calls", e.mock.Calls(), 0)
}
