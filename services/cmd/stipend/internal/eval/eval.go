package eval

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/stipend-run/stipend/pkg/answer"
	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
)

// The built-in strategies.
const (
	AlwaysFrontier  = "always-frontier"
	CheapestRetries = "cheapest-retries"
	WholeLadder     = "cascade"
)

// Strategy is one way of answering. A single model is a cascade of one rung, so it is never downgraded.
type Strategy struct {
	Name    string
	Cascade *pb.Cascade
}

// Single is the strategy of asking one tier or model.
func Single(rung string) Strategy { return Strategy{rung, &pb.Cascade{Ladder: []string{rung}}} }

// StrategyOf finds a configured cascade, a built-in strategy, or else a tier or model.
func StrategyOf(name string, settings *pb.GetEvalSettingsResponse) (Strategy, error) {
	tiers := settings.GetTiers()
	switch {
	case settings.GetCascades()[name] != "":
		return Strategy{name, &pb.Cascade{Name: name}}, nil
	case slices.Contains(tiers, name) || strings.Contains(name, "/"):
		return Single(name), nil
	case name == AlwaysFrontier:
		return Strategy{name, &pb.Cascade{Ladder: tiers[len(tiers)-1:]}}, nil
	case name == CheapestRetries:
		return Strategy{name, &pb.Cascade{Ladder: slices.Repeat(tiers[:1], int(settings.GetAttempts()))}}, nil
	case name == WholeLadder:
		return Strategy{name, &pb.Cascade{Ladder: tiers}}, nil
	}
	return Strategy{}, fmt.Errorf("%.80q is not a strategy; the choices are %s, and any provider/model",
		name, strings.Join(slices.Concat([]string{AlwaysFrontier, CheapestRetries, WholeLadder}, slices.Sorted(maps.Keys(settings.GetCascades())), tiers), ", "))
}

func (s Strategy) node(task Task) *pb.NodeSpec {
	return &pb.NodeSpec{Id: "task", Cascade: s.Cascade, Input: &pb.NodeInput{Prompt: task.Prompt}}
}

// How an outcome stands.
const (
	Resolved    = "resolved"
	Unresolved  = "unresolved"
	JudgeFailed = "judge-failed"
)

// Outcome is what one strategy made of one task.
type Outcome struct {
	Task     string `json:"task"`
	Strategy string `json:"strategy"`
	RunID    string `json:"runId"`
	// Rung is the tier or model whose answer was chosen.
	Rung      string `json:"rung"`
	Answer    string `json:"answer"`
	Truncated bool   `json:"truncated,omitempty"`
	// Trouble is why the run did not simply complete.
	Trouble string `json:"trouble,omitempty"`
	// Calls counts the charges for answers. Cost is the run's, and includes Checks.
	Calls  int          `json:"calls"`
	Cost   money.Amount `json:"cost"`
	Checks money.Amount `json:"checks"`
	Score  Judgement    `json:"score"`
	// Blind is the judge's view without the expected answer, as a cascade's check has it. Only tuning asks for it.
	Blind *Judgement `json:"blind,omitempty"`
}

// Judgement says whether an answer resolves its task.
type Judgement struct {
	Status     string       `json:"status"`
	Reason     string       `json:"reason,omitempty"`
	RunID      string       `json:"runId,omitempty"`
	Cost       money.Amount `json:"cost"`
	Judges     int          `json:"judges,omitempty"`
	Agreement  float64      `json:"agreement,omitempty"`
	Disputed   bool         `json:"disputed,omitempty"`
	SelfJudged bool         `json:"selfJudged,omitempty"`
}

// Eval puts tasks to strategies.
type Eval struct {
	*Runner
	Settings   *pb.GetEvalSettingsResponse
	Strategies []Strategy
	// Match scores by comparing the answer, or its Field, with the expected one, and asks no judge.
	Match bool
	Field string
	// Blind asks for [Outcome.Blind].
	Blind    bool
	Parallel int
	// Progress hears of each task that is done, from any goroutine.
	Progress func()
}

// ErrInterrupted ends an eval whose stop channel was closed.
var ErrInterrupted = errors.New("interrupted")

// Run returns a row of outcomes for each task that every strategy finished, so that strategies are
// compared on the same tasks even when it fails. It always lets the runs that it has started end.
func (e *Eval) Run(ctx context.Context, tasks []Task, stop <-chan struct{}) ([][]Outcome, error) {
	for _, s := range e.Strategies { // a misspelt one is found before any money is spent
		if _, err := e.ceiling(ctx, s.node(tasks[0])); err != nil {
			return nil, err
		}
	}
	rows := make([][]Outcome, len(tasks))
	var next atomic.Int64
	workers, failed := errgroup.WithContext(ctx)
	for range e.Parallel {
		workers.Go(func() (err error) {
			for i := next.Add(1) - 1; i < int64(len(tasks)) && failed.Err() == nil; i = next.Add(1) - 1 {
				select {
				case <-stop:
					return ErrInterrupted
				default:
				}
				if rows[i], err = e.row(ctx, tasks[i]); err != nil {
					return err
				}
				e.Progress()
			}
			return nil
		})
	}
	err := workers.Wait()
	return slices.DeleteFunc(rows, func(row []Outcome) bool { return row == nil }), err
}

func (e *Eval) row(ctx context.Context, task Task) ([]Outcome, error) {
	row := make([]Outcome, len(e.Strategies))
	for i, s := range e.Strategies {
		purpose := e.purpose(s, task)
		run, err := e.run(ctx, purpose, s.node(task))
		if err != nil {
			return nil, err
		}
		o := &row[i]
		*o = outcomeOf(run)
		o.Task, o.Strategy = task.ID, s.Name
		if e.Match {
			o.Score.Status = status(answer.Of(o.Answer, e.Field).Same(answer.Of(task.Expected, "")))
		} else if o.Score, err = e.judge(ctx, purpose, task, o); err != nil {
			return nil, err
		}
		if o.Blind = &o.Score; !e.Blind {
			o.Blind = nil
		} else if task.Expected != "" {
			blind, err := e.judge(ctx, purpose, Task{Prompt: task.Prompt}, o)
			if o.Blind = &blind; err != nil {
				return nil, err
			}
		}
	}
	return row, nil
}

// purpose names a strategy's work on a task, with the parts of the server's configuration that bear on it.
func (e *Eval) purpose(s Strategy, task Task) string {
	parts := []string{s.Name, task.ID, e.Settings.GetTiersDigest(), e.Settings.GetCascades()[s.Cascade.GetName()]}
	if len(s.Cascade.GetLadder()) != 1 {
		parts = append(parts, e.Settings.GetJudgeDigest())
	}
	return strings.Join(parts, "\x00")
}

func status(resolved bool) string {
	if resolved {
		return Resolved
	}
	return Unresolved
}

func outcomeOf(run *pb.Run) Outcome {
	o := Outcome{RunID: run.GetId(), Answer: run.GetAnswer(), Trouble: run.GetReason(), Cost: usedBy(run)}
	for _, node := range run.GetNodes() {
		for _, step := range node.GetSteps() {
			if step.GetChosen() {
				o.Rung, o.Truncated = step.GetRung(), step.GetTruncated()
			}
		}
		for _, charge := range run.GetLedger().GetCharges() {
			if charge.GetNodeId() == node.GetId() && charge.GetModel() != "" {
				o.Calls++
			} else {
				o.Checks += money.Of(charge.GetCost())
			}
		}
	}
	return o
}

func (e *Eval) judge(ctx context.Context, purpose string, task Task, o *Outcome) (Judgement, error) {
	if strings.TrimSpace(o.Answer) == "" {
		return Judgement{Status: Unresolved, Reason: "the answer is empty"}, nil
	}
	run, err := e.run(ctx, purpose+e.Settings.GetJudgeDigest(), &pb.NodeSpec{Id: "score", Skill: config.CheckJudge, Input: &pb.NodeInput{
		Prompt: task.Prompt, Answer: o.Answer, Expected: task.Expected, AnsweredBy: o.Rung,
	}})
	if err != nil {
		return Judgement{}, err
	}
	j, verdict := Judgement{Status: JudgeFailed, Reason: run.GetReason(), RunID: run.GetId(), Cost: usedBy(run)}, new(pb.Verdict)
	if run.GetAnswer() == "" {
		return j, nil
	} else if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal([]byte(run.GetAnswer()), verdict); err != nil {
		return j, fmt.Errorf("run %s gave no verdict: %w", run.GetId(), err)
	}
	if verdict.GetStatus() != pb.VerdictStatus_VERDICT_STATUS_JUDGE_FAILED {
		j.Status = status(verdict.GetStatus() == pb.VerdictStatus_VERDICT_STATUS_RESOLVED)
	}
	j.Reason, j.Agreement, j.Disputed, j.SelfJudged = verdict.GetReason(), verdict.GetAgreement(), verdict.GetDisputed(), verdict.GetSelfJudged()
	j.Judges = len(verdict.GetVotes())
	return j, nil
}
