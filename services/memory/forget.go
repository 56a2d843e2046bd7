package memory

import (
	"context"
	"slices"
	"strings"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/pkg/auth"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/rpc"
	"github.com/stipend-run/stipend/services/memory/internal/index"
)

func (s service) Forget(ctx context.Context, req *pb.ForgetRequest) (*pb.ForgetResponse, error) {
	caller, scope, err := enter(ctx, pb.Right_RIGHT_RUN, req.GetScope())
	if err != nil {
		return nil, err
	}
	w, err := s.owner(ctx)
	if err != nil {
		return nil, err
	}
	id, _, _ := strings.Cut(req.GetId(), ".")
	switch {
	case req.GetEverything() && req.GetScope().GetPrincipal() == "":
		return nil, rpc.Invalid("to forget everything in a scope, name its principal")
	case req.GetUri() != "":
		if err := s.sync(ctx); err != nil {
			return nil, err
		}
		if found := s.index.Newest(scope, index.DocumentIdentity(req.GetUri()), ""); found != nil {
			id = found.Stored.GetId()
		}
	case id == "" && !req.GetEverything():
		return nil, rpc.Invalid("say what to forget: an id, a uri, or everything")
	}
	ids, err := w.forget(ctx, caller, func(stored *pb.MemoryStored) bool {
		if req.GetEverything() {
			return scope.Covers(index.ScopeOf(stored.GetScope()))
		}
		return stored.GetRoot() == w.state.entries[id].GetStored().GetRoot()
	})
	if err != nil {
		return nil, err
	}
	// A repeat finds nothing to forget, and still waits for what the first request left.
	return &pb.ForgetResponse{Forgotten: int32(len(ids))}, w.eraser.wait(ctx)
}

// forget commits the end of the entries that match and are the caller's, and has their content erased.
func (w *writer) forget(ctx context.Context, caller auth.Identity, matches func(*pb.MemoryStored) bool) (ids []string, err error) {
	w.eraser.deciding.Lock()
	defer w.eraser.deciding.Unlock()
	err = w.lane.Commit(context.WithoutCancel(ctx), func(tx *journal.Tx) error {
		var tenant string
		for id, entry := range w.state.entries {
			stored := entry.GetStored()
			if !matches(stored) {
				continue
			}
			switch owner := principal.Path(stored.GetScope().GetPrincipal()); {
			case !mayRead(caller, owner):
			case !caller.Scope.Covers(owner):
				return connect.Errorf(connect.CodePermissionDenied, "record %s belongs to %s, which is above this key", id, owner)
			case stored.GetKind() == pb.MemoryKind_MEMORY_KIND_POLICY && !caller.Has(pb.Right_RIGHT_ADMIN):
				return connect.Errorf(connect.CodePermissionDenied, "record %s is a policy, which only a key with the admin right forgets", id)
			default:
				ids, tenant = append(ids, id), owner.Tenant()
			}
		}
		if slices.Sort(ids); len(ids) > 0 {
			tx.Emit(&pb.Event{Tenant: tenant, Kind: &pb.Event_MemoryForgotten{MemoryForgotten: &pb.MemoryForgotten{Ids: ids, By: caller.KeyID}}})
		}
		return nil
	})
	if err == nil && len(ids) == 0 {
		err = w.lane.Prove(ctx) // or a later owner may have what was asked for
	} else if err == nil {
		w.eraser.add(ids...)
	}
	return ids, err
}
