package chaos

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/proofs/internal/harness"
	"github.com/stipend-run/stipend/proofs/internal/swarm"
)

const stormClients = 48

// Storm is the long fault test of the cluster, and Squall the short one.
var (
	Storm  = storm("storm", "chaos", 500, 100_000)
	Squall = storm("squall", "short", 25, 3000)
)

var clusterFiles = testbed.Files{
	"providers.yaml": "providers: {mock: {api: openai-chat, base_url: MOCK_URL/v1, timeout: 2s}}",
	"tiers.yaml":     "order: [pebble]\ntiers: {pebble: {model: mock/small, max_tokens: 512}}",
	"runtime.yaml":   "retries: {backoff: 5ms}\nlanes: {ledger: 2, run: 2}",
	"budgets.yaml":   "job_idle: 5s\nmax_wait: 5s\nprincipals: {'*': {lifetime: 1000000}, '*/*': {lifetime: " + projectCap + "}}",
}

func storm(name, group string, leastFaults, leastCalls int) harness.Proof {
	return harness.Proof{
		Name: name, Group: group, Install: isolated,
		About: fmt.Sprintf("%d kills, freezes and partitions of a cluster's processes, under %d calls to an unreliable provider", leastFaults, leastCalls),
		Run:   func(ctx context.Context, r *harness.Report) error { return weather(ctx, r, leastFaults, leastCalls) },
	}
}

func weather(ctx context.Context, r *harness.Report, leastFaults, leastCalls int) error {
	p := &provider{seed: r.Arguments.Seed, unreliable: true, bill: map[string]billed{}}
	s, err := newStage(ctx, r, p.reply, nil, clusterFiles)
	if err != nil {
		return err
	}
	l := &load{stage: s, seed: r.Arguments.Seed}
	stopLoad := l.start(ctx, stormClients, true)
	operating, stopOperator := context.WithCancel(ctx)
	defer stopOperator()
	go s.resumeModels(operating)

	// Three harms go on at once: to the first replicas, to the second, and to NATS, which so keeps a quorum but for the time that a node takes to recover.
	var mu sync.Mutex
	done, total := map[string]int{}, 0
	var harms errgroup.Group
	for i, part := range []struct {
		victims []*swarm.Process
		rest    time.Duration
	}{{s.Members[:3], time.Second}, {s.Members[3:], time.Second}, {s.Brokers, 7 * time.Second}} {
		harms.Go(func() error {
			return s.harm(ctx, rand.New(rand.NewPCG(r.Arguments.Seed, uint64(i))), part.victims, part.rest, func(kind string) bool {
				mu.Lock()
				defer mu.Unlock()
				if total >= leastFaults && s.mock.Calls() >= leastCalls {
					return true
				}
				if done[kind], total = done[kind]+1, total+1; total%50 == 0 {
					fmt.Printf("       %d faults, %d calls\n", total, s.mock.Calls())
				}
				return false
			})
		})
	}
	err = errors.Join(harms.Wait(), s.mend(ctx))
	if stopLoad(); err != nil {
		return err
	}
	r.Fact("faults", done)
	takeovers, panics := 0, 0
	for _, member := range s.Members {
		takeovers, panics = takeovers+member.Logged("duty=journal."), panics+member.Logged("panic")
	}
	r.Check("no process panics", panics == 0, "over %d faults, %d calls, and %d lanes taken or lost", total, s.mock.Calls(), takeovers)
	found, err := l.audit(ctx, r, p)
	if err == nil {
		missed := found.missed()
		r.Check("the checker catches planted bugs", len(missed) == 0, "%d of %d %q", len(bugs)-len(missed), len(bugs), missed)
	}
	return err
}

// resumeModels is an operator who lifts each suspension.
func (s *stage) resumeModels(ctx context.Context) {
	for n := 0; ctx.Err() == nil; n++ {
		attempt, cancel := context.WithTimeout(ctx, time.Second)
		_, _ = s.door().Accounts.ResumeModel(attempt, &pb.ResumeModelRequest{Tenant: fmt.Sprint("t", n%tenants), Model: "mock/small"}) // mostly, it is not suspended
		cancel()
		time.Sleep(50 * time.Millisecond)
	}
}

// audit waits for every run to end, and checks the journal against the provider's bill and what the clients were told.
func (l *load) audit(ctx context.Context, r *harness.Report, p *provider) (*evidence, error) {
	// A run that is left when this gives up is stuck, and the checker names it.
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline) && ctx.Err() == nil; time.Sleep(500 * time.Millisecond) {
		if listed, err := l.door().Runs.ListRuns(ctx, &pb.ListRunsRequest{State: pb.RunState_RUN_STATE_RUNNING}); err == nil && len(listed.GetRuns()) == 0 {
			break
		}
	}
	found := &evidence{bill: p.billed(), told: l.told}
	var err error
	if found.journal, err = readJournal(ctx, l.NATS); err != nil {
		return nil, err
	}
	broken, counts := found.check(), map[string]int{"events": len(found.journal)}
	for _, promise := range promises {
		r.Check(promise, len(broken[promise]) == 0, "%d violations %s", len(broken[promise]), strings.Join(broken[promise][:min(3, len(broken[promise]))], "; "))
	}
	if !r.OK {
		if err := found.save(filepath.Join(r.Arguments.Out, r.Proof+"-evidence.txt")); err != nil {
			return nil, err
		}
	}
	for _, e := range found.journal {
		if charge := e.GetCharged().GetCharge(); charge.GetOverrun() {
			counts["overruns"]++
		} else if charge != nil {
			counts[charge.GetStatus().String()]++
		} else if e.GetDeclined().GetDecision() == pb.Decision_DECISION_REFUSE {
			counts["refusals by "+e.GetDeclined().GetCause().String()]++
		}
	}
	r.Fact("journal", counts)
	r.Fact("the longest that a run stood still", found.standstills())
	r.Fact("acknowledged", map[string]int{"runs": len(l.told.runs), "compatible calls": len(l.told.calls), "outside holds": len(l.told.holds), "failed requests": len(l.failures)})
	return found, nil
}

func readJournal(ctx context.Context, url string) (events []*pb.Event, err error) {
	conn, err := nats.Connect(url)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	j, err := journal.Open(ctx, conn, slog.Default())
	if err != nil {
		return nil, err
	}
	last, err := j.Last(ctx)
	if err != nil {
		return nil, err
	}
	reached := errors.New("reached the end")
	err = j.Follow(ctx, 0, func(sequence uint64, commit []*pb.Event) error {
		if events = append(events, commit...); sequence >= last {
			return reached
		}
		return nil
	})
	if errors.Is(err, reached) {
		err = nil
	}
	return events, err
}

// save writes the journal and the bill, a line each, to search for the cause of a violation.
func (e *evidence) save(path string) error {
	var text []byte
	for _, event := range e.journal {
		text = fmt.Appendln(text, event)
	}
	for id, entry := range e.bill {
		text = fmt.Appendln(text, id, entry)
	}
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o750), os.WriteFile(path, text, 0o600))
}

// standstills gives, for each kind of run, the longest time between two of a run's events.
func (e *evidence) standstills() map[string]string {
	kinds, last := map[string]pb.RunKind{}, map[string]time.Time{}
	longest, described := map[pb.RunKind]time.Duration{}, map[string]string{}
	for _, event := range e.journal {
		id, at := event.GetRunId(), event.GetTime().AsTime()
		if opened := event.GetRunOpened(); opened != nil {
			kinds[id] = opened.GetKind()
		} else if kind, known := kinds[id]; known && at.Sub(last[id]) > longest[kind] {
			longest[kind] = at.Sub(last[id])
			described[kind.String()] = fmt.Sprint(longest[kind].Round(100*time.Millisecond), " in ", id)
		}
		last[id] = at
	}
	return described
}
