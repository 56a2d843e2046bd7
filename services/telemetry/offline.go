package telemetry

import "context"

// BuildStore brings the spend projection up to date with a journal that nobody writes. It sends nothing.
func BuildStore(ctx context.Context, o Options) error {
	t, err := Open(ctx, o)
	if err != nil {
		return err
	}
	return t.projection.CatchUp(ctx)
}
