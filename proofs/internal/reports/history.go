package reports

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/runid"
)

const (
	callsPerRun = 10
	historyDays = 90
	users       = 200
	models      = 6
)

// history is a made-up past, written straight into a journal so that it can span months.
type history struct {
	spent   money.Amount
	lastRun string
}

// writeHistory writes external runs, one to a commit, spread evenly over the days before now.
func writeHistory(ctx context.Context, dir string, charges int, seed uint64) (h history, err error) {
	w, err := testbed.NewWriter(ctx, dir)
	if err != nil {
		return h, err
	}
	defer w.Close(ctx)
	const span = historyDays * 24 * time.Hour
	rng, began := rand.New(rand.NewPCG(seed, 0)), time.Now().Add(-span)
	for n := 0; n < charges && err == nil; n += callsPerRun {
		err = w.Write(ctx, h.run(rng, began.Add(span/time.Duration(charges)*time.Duration(n)))...)
	}
	return h, err
}

func (h *history) run(rng *rand.Rand, at time.Time) []*pb.Event {
	user := rng.IntN(users)
	h.lastRun = runid.External()
	tenant := fmt.Sprint("tenant", user%4)
	payer := fmt.Sprintf("%s/project%d/user%d@example.com", tenant, user%20, user)
	events := []*pb.Event{{Kind: &pb.Event_RunOpened{RunOpened: &pb.RunOpened{Kind: pb.RunKind_RUN_KIND_EXTERNAL, Principal: payer, Budget: "10", Currency: "USD"}}}}
	for call := range int32(callsPerRun) {
		id, model, cost := ledger.HoldID(h.lastRun, call+1), fmt.Sprint("mock/model", rng.IntN(models)), money.Amount(rng.Int64N(5e7))
		usage := &pb.Usage{InputTokens: 2000 + rng.Int32N(20_000), CacheReadTokens: rng.Int32N(2000), OutputTokens: rng.Int32N(1000)}
		h.spent += cost
		events = append(events,
			&pb.Event{Kind: &pb.Event_Held{Held: &pb.Hold{Id: id, Amount: "0.1", Model: model, Decision: pb.Decision_DECISION_PROCEED, MaxTokens: 4096}}},
			&pb.Event{Kind: &pb.Event_Charged{Charged: &pb.Charged{Charge: &pb.Charge{
				Id: id, Status: pb.ChargeStatus_CHARGE_STATUS_SETTLED, Model: model, Cost: cost.String(), Held: "0.1", Principal: payer, Time: timestamppb.New(at),
				Usage: usage, InputTokens: usage.GetInputTokens(), OutputTokens: usage.GetOutputTokens(), ProviderRequestId: fmt.Sprintf("req_%016x", rng.Uint64()), PriceVersion: "pricing.yaml",
			}}}})
	}
	events = append(events, &pb.Event{Kind: &pb.Event_RunClosed{RunClosed: &pb.RunClosed{State: pb.RunState_RUN_STATE_COMPLETED}}})
	for _, e := range events {
		e.Tenant, e.RunId = tenant, h.lastRun
	}
	return events
}
