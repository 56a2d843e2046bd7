package chaos

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/proofs/internal/harness"
	"github.com/stipend-run/stipend/proofs/internal/swarm"
)

const (
	resumeWithin = 10 * time.Second
	// lease is how long a silent member keeps its lanes.
	lease = 3 * time.Second
)

// Failover loses each process in turn, Rolling restarts each in turn, and Frozen is an executor that stops in the middle of a tool call.
var (
	Failover = harness.Proof{Name: "failover", Group: "chaos", Install: isolated, About: "work resumes after the loss of any one process", Run: failover}
	Rolling  = harness.Proof{Name: "rolling", Group: "chaos", Install: isolated, About: "a rolling restart under load fails no call", Run: rolling}
	Frozen   = harness.Proof{Name: "frozen", Group: "chaos", Install: isolated, About: "field case 14: a long tool call runs once, also when its executor freezes", Run: frozen}
)

// resumed returns once the runs that were live have ended, and each tenant has had a new run and a compatible call.
func (s *stage) resumed(ctx context.Context, live []string, round string) error {
	var probes errgroup.Group
	for _, id := range live {
		probes.Go(func() error {
			_, err := insist(ctx, s, time.Second, func(ctx context.Context, d *door) (*pb.GetRunResponse, error) {
				return d.Runs.GetRun(ctx, &pb.GetRunRequest{RunId: id, Wait: true})
			})
			return err
		})
	}
	for tenant := range tenants {
		payer := fmt.Sprint("t", tenant, "/", round)
		probes.Go(func() error {
			_, err := insist(ctx, s, time.Second, func(ctx context.Context, d *door) (*pb.StartRunResponse, error) {
				return d.Runs.StartRun(ctx, &pb.StartRunRequest{Graph: testbed.Chain("n", 1, 0), Principal: payer, JobKey: round, Wait: true})
			})
			return err
		})
		probes.Go(func() error {
			r := request{load: &load{stage: s}}
			_, err := insist(ctx, s, time.Second, func(ctx context.Context, _ *door) (bool, error) {
				return true, r.post(ctx, http.Header{"Authorization": {"Bearer " + testbed.AdminKey}, "Stipend-Principal": {payer}}, `{"model":"small","max_tokens":9}`)
			})
			return err
		})
	}
	return probes.Wait()
}

func failover(ctx context.Context, r *harness.Report) error {
	p := &provider{seed: r.Arguments.Seed, bill: map[string]billed{}}
	s, err := newStage(ctx, r, p.reply, nil, clusterFiles)
	if err != nil {
		return err
	}
	for _, kind := range []string{"kill", "freeze"} {
		seconds, worst := map[string]float64{}, time.Duration(0)
		for _, victim := range s.All() {
			round := kind + "-" + victim.Name
			var live []string
			for tenant := range 2 * tenants {
				started, err := insist(ctx, s, answerWithin, func(ctx context.Context, d *door) (*pb.StartRunResponse, error) {
					return d.Runs.StartRun(ctx, &pb.StartRunRequest{Graph: testbed.Chain("n", 12, 9), Principal: fmt.Sprint("t", tenant%tenants, "/", round), Budget: "1"})
				})
				if live = append(live, started.GetRun().GetId()); err != nil {
					return err
				}
			}
			began := time.Now()
			heal, err := faults[kind](s, victim)
			waiting, cancel := context.WithTimeout(ctx, 6*resumeWithin)
			err = errors.Join(err, s.resumed(waiting, live, round))
			took := time.Since(began)
			cancel()
			if err = errors.Join(err, heal(), s.mend(ctx)); err != nil {
				return fmt.Errorf("%s: %w", round, err)
			}
			seconds[victim.Name], worst = math.Round(took.Seconds()*10)/10, max(worst, took)
			time.Sleep(lease / 2) // for the lanes to be shared out again
		}
		r.Check("live runs end and new work is served within 10 s of a "+kind, worst <= resumeWithin, "%v", seconds)
		r.Fact("seconds after a "+kind, seconds)
	}
	return nil
}

func rolling(ctx context.Context, r *harness.Report) error {
	p := &provider{seed: r.Arguments.Seed, bill: map[string]billed{}}
	s, err := newStage(ctx, r, p.reply, nil, clusterFiles)
	if err != nil {
		return err
	}
	l := &load{stage: s, seed: r.Arguments.Seed}
	stop := l.start(ctx, 16, false)
	for _, process := range s.All() {
		time.Sleep(time.Second)
		process.Stop(syscall.SIGTERM)
		if err = s.mend(ctx); err != nil {
			break
		}
	}
	if stop(); err != nil {
		return err
	}
	r.Check("no request fails, although none is repeated", len(l.failures) == 0, "%d of %d failed, in %d restarts %q", len(l.failures), l.requests.Load(), len(s.All()), l.failures[:min(5, len(l.failures))])
	found, err := l.audit(ctx, r, p)
	if err == nil {
		lost := slices.ContainsFunc(found.journal, func(e *pb.Event) bool {
			return e.GetCharged().GetCharge().GetStatus() == pb.ChargeStatus_CHARGE_STATUS_UNCONFIRMED
		})
		r.Check("no call is cut off", !lost, "%d calls", s.mock.Calls())
	}
	return err
}

func frozen(ctx context.Context, r *harness.Report) error {
	var calls atomic.Int64
	arrived := make(chan struct{}, 8)
	s, err := newStage(ctx, r, testbed.Echo, func(http.ResponseWriter, *http.Request) {
		calls.Add(1)
		arrived <- struct{}{}
		time.Sleep(3 * lease)
	}, testbed.Files{"tools.yaml": "http: {slow: {description: Slow., url: MOCK_URL/slow, price: 0.01, needs_approval: false, timeout: 1m}}"})
	if err != nil {
		return err
	}
	for _, freeze := range []bool{false, true} {
		calls.Store(0)
		started, err := s.doors[0].Runs.StartRun(ctx, &pb.StartRunRequest{Graph: &pb.Graph{Nodes: []*pb.NodeSpec{testbed.Tool("call", "slow", "{}")}}})
		if err != nil {
			return err
		}
		<-arrived
		want, owner := pb.ToolState_TOOL_STATE_SUCCEEDED, s.Members[slices.IndexFunc(s.Members, func(p *swarm.Process) bool { return p.Logged("duty=journal.run.0") > 0 })]
		if freeze {
			want = pb.ToolState_TOOL_STATE_OUTCOME_UNKNOWN
			owner.Signal(syscall.SIGSTOP)
			time.Sleep(3*lease + time.Second) // its tool's answer is there when it wakes
			owner.Signal(syscall.SIGCONT)
			time.Sleep(lease)
		}
		got, err := s.doors[0].Runs.GetRun(ctx, &pb.GetRunRequest{RunId: started.GetRun().GetId(), Wait: true})
		if err != nil {
			return err
		}
		run := got.GetRun()
		uses := run.GetNodes()[0].GetToolCalls()
		r.Check(map[bool]string{false: "a tool that lasts three leases runs once", true: "with its executor frozen it runs once, and its outcome is unknown"}[freeze],
			calls.Load() == 1 && len(uses) == 1 && uses[0].GetState() == want && testbed.Used(run).String() == "0.01" && testbed.Audit(run) == nil && freeze == (owner.Logged("lost a duty") > 0),
			"%d calls, %v, %v used", calls.Load(), uses, testbed.Used(run))
	}
	return nil
}
