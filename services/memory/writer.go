package memory

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/proto"

	"github.com/stipend-run/stipend/pkg/cluster"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/services/memory/internal/index"
)

// writer is the owner's side of memory, for as long as its lane lasts.
type writer struct {
	*Memory
	lane *journal.Lane
	// state is guarded by the lane's lock.
	state  *state
	eraser eraser
	// busy has a channel for each record that is being written, which is closed afterwards.
	busy sync.Map
}

// Duties are the one lane.
func (m *Memory) Duties() []cluster.Duty { return []cluster.Duty{cluster.One(laneName, m.take)} }

// take takes over the lane, whoever had it, and serves writes until the lane stops.
func (m *Memory) take(ctx context.Context) (cluster.Holding, error) {
	// Listed first: once the lane is ours, whoever stored these can no longer commit an event for them.
	owners, err := m.contents.Owners(ctx)
	if err != nil {
		return nil, err
	}
	w := &writer{Memory: m, state: newState(), eraser: newEraser(m.contents)}
	if w.lane, err = m.Journal.Own(ctx, laneName, w.state); err != nil {
		return nil, err
	}
	// What the last owner had yet to erase, or had stored for a write that it never committed.
	w.eraser.add(slices.DeleteFunc(owners, func(id string) bool { return w.state.entries[id] != nil })...)
	go w.eraser.run(context.WithoutCancel(ctx), w.lane.Done(), m.Log)
	m.writer.Store(w)
	return w.lane, nil
}

// owner returns the writer, or sends the request on to the replica that has the lane.
func (m *Memory) owner(ctx context.Context) (*writer, error) {
	if w := m.writer.Load(); w != nil && w.lane.Err() == nil {
		return w, nil
	}
	return nil, cluster.Elsewhere(ctx, laneName)
}

// claim makes writes of one record take turns, so that each sees the one before and none buys the same vectors.
func (w *writer) claim(ctx context.Context, scope index.Scope, identity string) (release func(), err error) {
	type key struct {
		index.Scope
		identity string
	}
	for mine := make(chan struct{}); ; {
		other, taken := w.busy.LoadOrStore(key{scope, identity}, mine)
		if !taken {
			return func() {
				w.busy.Delete(key{scope, identity})
				close(mine)
			}, nil
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// put stores content for an entry. It stays unread until an event refers to it.
func (w *writer) put(ctx context.Context, id string, content proto.Message) (*pb.Erasable, error) {
	data, err := proto.Marshal(content)
	if err != nil {
		return nil, err
	}
	return w.contents.Put(ctx, id, data)
}

// room fails if a tenant cannot keep so much more. The caller holds the lane's lock.
func (w *writer) room(tenant string, bytes int64) error {
	if most := w.Config.Load().Memory.MaxMegabytes; w.state.bytes[tenant]+bytes > int64(most)<<20 {
		return connect.Errorf(connect.CodeResourceExhausted, "the memory of tenant %s would pass %d MiB: forget something, or raise max_megabytes in memory.yaml", tenant, most)
	}
	return nil
}

// store commits a new entry, and completes stored.
func (w *writer) store(ctx context.Context, stored *pb.MemoryStored, content *pb.MemoryContent) (err error) {
	stored.Id = "m-" + strings.ToLower(rand.Text()[:20])
	stored.Root, stored.Version = stored.GetId(), 1
	var ticket *journal.Ticket
	if stored.Content, err = w.put(ctx, stored.GetId(), content); err == nil {
		ticket, err = w.lane.Update(func(tx *journal.Tx) error {
			if err := w.follows(stored); err != nil {
				return err
			} else if err := w.room(tenantOf(stored), stored.GetContent().GetSize()); err != nil {
				return err
			}
			tx.Emit(&pb.Event{Tenant: tenantOf(stored), Kind: &pb.Event_MemoryStored{MemoryStored: stored}})
			return nil
		})
	}
	if err != nil { // no event refers to it
		w.eraser.add(stored.GetId())
		return err
	}
	// Its claim must outlast the commit, or a repeat would not see it.
	return ticket.Wait(context.WithoutCancel(ctx))
}

// follows makes an entry the next version of the one that it supersedes, if any. The caller holds the lane's lock.
func (w *writer) follows(stored *pb.MemoryStored) error {
	id := stored.GetSupersedes()
	switch old := w.state.entries[id]; {
	case id == "":
	case old == nil || !proto.Equal(old.GetStored().GetScope(), stored.GetScope()):
		return connect.Errorf(connect.CodeNotFound, "this scope has no record %.60s to supersede", id)
	case old.GetStored().GetKind() != stored.GetKind():
		return connect.Errorf(connect.CodeFailedPrecondition, "record %s is of another kind", id)
	case old.GetSuperseded():
		return connect.Errorf(connect.CodeFailedPrecondition, "record %s has been superseded already: supersede its newest version", id)
	default:
		stored.Root, stored.Version = old.GetStored().GetRoot(), old.GetStored().GetVersion()+1
	}
	return nil
}
