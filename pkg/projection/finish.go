package projection

import (
	"context"
	"errors"
	"time"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// RunAndFinish is [Projection.Run] for a projection that sends things away.
// When the context ends, it goes on until finish returns, and for grace at most.
func (p *Projection) RunAndFinish(ctx context.Context, grace time.Duration, finish func(context.Context)) error {
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	defer context.AfterFunc(ctx, func() {
		defer time.AfterFunc(grace, stop).Stop()
		finish(running)
		stop()
	})()
	return p.Run(running)
}

// CatchUp is [Projection.Run] for a journal that nobody writes: it returns once the store has all of it.
func (p *Projection) CatchUp(ctx context.Context) error {
	last, err := p.journal.Last(ctx)
	if err == nil && p.Position() < last {
		reached := errors.New("reached the end")
		err = p.journal.Follow(ctx, p.Position(), func(sequence uint64, events []*pb.Event) error {
			full, err := p.fold(sequence, events)
			if err == nil && (full || sequence >= last) {
				err = p.flush(ctx)
			}
			if err == nil && sequence >= last {
				return reached
			}
			return err
		})
		if errors.Is(err, reached) {
			err = nil
		}
	}
	return errors.Join(err, p.DB.Close())
}
