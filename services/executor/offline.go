package executor

import (
	"context"
	"log/slog"

	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/services/executor/internal/view"
)

// NewMachine returns the state of an empty run lane, for a replay that drives no run.
func NewMachine() journal.Machine { return &lane{runs: map[string]*run{}} }

// BuildStore brings the graph projection up to date with a journal that nobody writes.
func BuildStore(ctx context.Context, j *journal.Journal, path string, log *slog.Logger) error {
	v, err := view.Open(ctx, j, path, log)
	if err != nil {
		return err
	}
	return v.CatchUp(ctx)
}
