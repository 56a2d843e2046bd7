package server

import (
	"context"
	"net/http"
	"time"

	"github.com/stipend-run/stipend/pkg/cluster"
	"github.com/stipend-run/stipend/pkg/gen/stipend/v1/stipendv1connect"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/overload"
	"github.com/stipend-run/stipend/services/controller"
	"github.com/stipend-run/stipend/services/executor"
	"github.com/stipend-run/stipend/services/memory"
)

// Machines implements [journal.Machines]. Of a lane that it does not know, only the chain is verified.
func Machines(lane string) journal.Machine {
	switch {
	case journal.Ledger.Has(lane):
		return ledger.New()
	case journal.Run.Has(lane):
		return executor.NewMachine()
	case journal.Memory.Has(lane):
		return memory.NewMachine()
	case lane == journal.Control:
		return controller.NewControlMachine()
	}
	return nil
}

// operate serves copies of the journal, and removes what is older than the configuration's retention.
func (s *Server) operate() {
	stipendv1connect.RegisterJournalServiceHandler(s.public, journalService{s.journal})
	s.duties = append(s.duties, cluster.Task("retention", func(context.Context) (func(context.Context) error, error) {
		return func(ctx context.Context) error {
			s.journal.NewTrimmer(Machines).Run(ctx, func() time.Duration { return time.Duration(s.Config.Load().Runtime.Retention) })
			return nil
		}, nil
	}))
}

// diskFull is false with an external NATS, whose disks only it can see.
func (s *Server) diskFull() bool { return s.embedded != nil && s.embedded.DiskFull() }

// shed refuses what the process has no room for.
func (s *Server) shed(next http.Handler) http.Handler {
	door := &overload.Door{Keys: s, DiskFull: s.diskFull, Limit: func() int { return s.Config.Load().Runtime.Overload.MaxRequests }}
	return door.Guard(next)
}
