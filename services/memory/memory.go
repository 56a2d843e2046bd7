// Package memory keeps records and documents for runs and users, and searches them.
//
// One process owns the memory lane and serves the writes (writer.go). Its
// events name records and hold no word of them: text and vectors are erasable
// content beside the journal. Any process serves reads, from an index that
// follows the lane (follow.go). Vectors are bought through the controller and
// stored, so rebuilding the index buys none.
package memory

import (
	"context"
	"log/slog"
	"sync/atomic"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/gen/stipend/v1/stipendv1connect"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/services/memory/internal/index"
)

// laneName is memory's one lane.
var laneName = journal.Memory.Lane(0)

// Options are what memory needs.
type Options struct {
	Journal  *journal.Journal
	Config   *config.Live
	Log      *slog.Logger
	Embedder stipendv1connect.EmbedServiceClient
}

// Memory is one replica. It reads while [Memory.Project] runs, and writes while it does its duty.
type Memory struct {
	Options
	contents *journal.Erasables
	index    *index.Index
	progress progress
	writer   atomic.Pointer[writer]
}

// Open takes no lane.
func Open(ctx context.Context, o Options) (*Memory, error) {
	contents, err := o.Journal.Erasables(ctx)
	if err != nil {
		return nil, err
	}
	return &Memory{Options: o, contents: contents, index: index.New()}, nil
}

// RegisterInternal serves what Stipend's own services call.
func (m *Memory) RegisterInternal(server *connect.Server) {
	stipendv1connect.RegisterRunMemoryServiceHandler(server, runService{m})
}

// RegisterPublic serves what users call.
func (m *Memory) RegisterPublic(server *connect.Server) {
	stipendv1connect.RegisterMemoryServiceHandler(server, service{m})
}
