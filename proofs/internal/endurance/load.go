package endurance

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// work does the nth piece of a mix of everything that users do. Four tenants share it.
func (s *stage) work(ctx context.Context, n int64) error {
	payer, job := fmt.Sprintf("tenant%d/project/user%d", n/10%4, n%50), fmt.Sprint("job-", n)
	run := &pb.StartRunRequest{Graph: testbed.Fan(job, 3, 0), Principal: payer, Budget: "1", JobKey: job}
	switch n % 10 {
	case 0, 1:
		return drain(s.chat(ctx, n%2 == 0, "Stipend-Principal", payer))
	case 2:
		return drain(s.chat(ctx, true, "Stipend-Principal", payer, "Stipend-Job-Key", job))
	case 3:
		held, err := s.Holds.Hold(ctx, &pb.HoldRequest{Amount: "0.01", Principal: payer, RequestId: job})
		if err == nil {
			_, err = s.Holds.Release(ctx, &pb.ReleaseRequest{HoldId: held.GetHold().GetId()})
		}
		return err
	case 4:
		run.Graph, run.Prompt = nil, job
	case 5:
		run.Graph = testbed.Chain(job, 4, 0)
	}
	started, err := s.Runs.StartRun(ctx, run)
	if err != nil {
		return err
	}
	id := started.GetRun().GetId()
	switch n % 10 {
	case 6:
		_, err = harness.Get(ctx, s.URL+"/agui/runs/"+id, testbed.AdminKey)
	case 7:
		_, err = s.Runs.CancelRun(ctx, &pb.CancelRunRequest{RunId: id})
	case 8:
		_, err = s.Runs.ListEvents(ctx, &pb.ListEventsRequest{RunId: id})
	}
	if err == nil {
		_, err = s.Runs.GetRun(ctx, &pb.GetRunRequest{RunId: id, Wait: true})
	}
	if err == nil && n%500 == 9 {
		_, err = s.Spend.GetSpend(ctx, &pb.GetSpendRequest{})
	}
	return err
}

// load works until stop is called, which lets the pieces under way end. Each of its clients starts one at most so often.
func (s *stage) load(ctx context.Context, clients int, every time.Duration) (done *atomic.Int64, stop func() error) {
	var group errgroup.Group
	done, stopping := new(atomic.Int64), make(chan struct{})
	for range clients {
		group.Go(func() error {
			for tick := time.Tick(every); ; done.Add(1) {
				select {
				case <-stopping:
					return nil
				case <-tick:
				}
				if err := s.work(ctx, s.pieces.Add(1)); err != nil {
					return err
				}
			}
		})
	}
	return done, func() error {
		close(stopping)
		return group.Wait()
	}
}

// spent adds up what the tenants have spent in all.
func (s *stage) spent(ctx context.Context) (total money.Amount, err error) {
	listed, err := s.Accounts.ListAccounts(ctx, &pb.ListAccountsRequest{PageSize: 1000})
	for _, account := range listed.GetAccounts() {
		if windows := account.GetWindows(); !strings.Contains(account.GetPrincipal(), "/") {
			total += money.Of(windows[len(windows)-1].GetSpent())
		}
	}
	return total, err
}
