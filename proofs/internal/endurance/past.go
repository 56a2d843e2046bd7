package endurance

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/runid"
)

const (
	// runsAtOnce share their commits, as the runs of that many clients do.
	runsAtOnce = 64
	// jobBytes is a job key's size in a checkpoint.
	jobBytes = 77
)

// past copies a run that the binary made, through the real lanes and ledger, far faster than it could be run.
type past struct {
	dir      string
	original []*pb.Event
	runs     int
	lastRun  string
}

// runsBetweenCheckpoints is a little less than the ledger lane writes before its next checkpoint, which is half the last one's size.
func (p *past) runsBetweenCheckpoints() int {
	ledgerEvents := slices.DeleteFunc(slices.Clone(p.original), onRunLane)
	return million * jobBytes / (2*proto.Size(&pb.Commit{Events: ledgerEvents}) + jobBytes) * 95 / 100
}

// write adds runs up to a total. Without orderly, it leaves the lanes as a crash does, with no last checkpoint.
func (p *past) write(ctx context.Context, total int, orderly bool) error {
	log := slog.New(slog.DiscardHandler)
	embedded, err := journal.Embed(p.dir, log)
	if err != nil {
		return err
	}
	defer embedded.Close()
	j, err := journal.Open(ctx, embedded.Conn, log)
	if err != nil {
		return err
	}
	book, bookErr := j.Own(ctx, journal.Ledger.Lane(0), ledger.New())
	runs, runsErr := j.Own(ctx, journal.Run.Lane(0), new(liveRuns))
	if err := errors.Join(bookErr, runsErr); err != nil {
		return err
	}
	for p.runs < total && err == nil {
		err = p.batch(ctx, book, runs, min(runsAtOnce, total-p.runs))
	}
	if !orderly {
		embedded.Conn.Close()
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		cancel()
	}
	book.Close(ctx)
	runs.Close(ctx)
	return err
}

// batch commits the runs' events in their order, with a commit wherever the lane changes.
func (p *past) batch(ctx context.Context, book, runs *journal.Lane, count int) error {
	ids := make([]string, count)
	for i := range ids {
		ids[i] = runid.New(0)
	}
	for rest := p.original; len(rest) > 0; {
		lane, together := book, slices.IndexFunc(rest, func(e *pb.Event) bool { return onRunLane(e) != onRunLane(rest[0]) })
		if onRunLane(rest[0]) {
			lane = runs
		}
		if together < 0 {
			together = len(rest)
		}
		if err := lane.Commit(ctx, func(tx *journal.Tx) error {
			for i, id := range ids {
				for _, e := range rest[:together] {
					tx.Emit(copyOf(e, id, p.runs+i))
				}
			}
			return nil
		}); err != nil {
			return err
		}
		rest = rest[together:]
	}
	p.runs, p.lastRun = p.runs+count, ids[count-1]
	return nil
}

// liveRuns is a run lane's state, for runs that all end in one commit.
type liveRuns struct{ state pb.RunLaneState }

func (l *liveRuns) Snapshot() ([]byte, error) { return proto.Marshal(&l.state) }
func (l *liveRuns) Restore(data []byte) error { return proto.Unmarshal(data, &l.state) }

func (l *liveRuns) Apply(e *pb.Event) error {
	if l.state.Events = append(l.state.Events, e); e.GetRunEnded() != nil {
		l.state.Events = nil
	}
	return nil
}

func onRunLane(e *pb.Event) bool {
	switch e.GetKind().(type) {
	case *pb.Event_RunStarted, *pb.Event_NodeStarted, *pb.Event_NodeEnded, *pb.Event_RunStopping, *pb.Event_RunEnded:
		return true
	}
	return false
}

func copyOf(original *pb.Event, runID string, n int) *pb.Event {
	e := proto.CloneOf(original)
	switch e.RunId = runID; kind := e.GetKind().(type) {
	case *pb.Event_RunOpened:
		kind.RunOpened.JobKey = pastKey(n)
	case *pb.Event_Held:
		kind.Held.Id = ledger.HoldID(runID, 1)
	case *pb.Event_Charged:
		kind.Charged.Charge.Id = ledger.HoldID(runID, 1)
	}
	return e
}
