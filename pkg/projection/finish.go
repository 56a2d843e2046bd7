package projection

import (
	"context"
	"time"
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
