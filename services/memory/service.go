package memory

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/pkg/auth"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/rpc"
	"github.com/stipend-run/stipend/services/memory/internal/index"
)

// service is what users call. Forget is in forget.go.
type service struct{ *Memory }

// enter checks a right, and binds a scope to the caller's key.
func enter(ctx context.Context, right pb.Right, requested *pb.MemoryScope) (auth.Identity, index.Scope, error) {
	caller, err := auth.Require(ctx, right)
	scope := index.ScopeOf(requested)
	if err == nil {
		scope.Principal, err = caller.Narrow(requested.GetPrincipal())
	}
	return caller, scope, cmp.Or(err, checkScope(requested))
}

// act is [enter] for a request that may buy vectors.
func act(ctx context.Context, right pb.Right, requested *pb.MemoryScope) (actor, error) {
	caller, scope, err := enter(ctx, right, requested)
	by := actor{id: caller.KeyID, scope: scope, admin: caller.Has(pb.Right_RIGHT_ADMIN)}
	if caller.Has(pb.Right_RIGHT_RUN) {
		by.payer = &pb.Payer{Principal: string(scope.Principal)}
	}
	return by, err
}

// mayRead reports whether some scope that the key can act in sees a principal's records.
func mayRead(caller auth.Identity, owner principal.Path) bool {
	return caller.Scope.Covers(owner) || owner.Covers(caller.Scope)
}

func (s service) Remember(ctx context.Context, req *pb.RememberRequest) (*pb.RememberResponse, error) {
	by, err := act(ctx, pb.Right_RIGHT_RUN, req.GetScope())
	if err != nil {
		return nil, err
	}
	return s.remember(ctx, by, req)
}

func (s service) IndexDocument(ctx context.Context, req *pb.IndexDocumentRequest) (*pb.IndexDocumentResponse, error) {
	by, err := act(ctx, pb.Right_RIGHT_RUN, req.GetScope())
	if err = cmp.Or(err, checkBudget(req.GetBudget())); err != nil {
		return nil, err
	}
	return s.indexDocument(ctx, by.job(req.GetBudget()), req)
}

func (s service) SearchMemory(ctx context.Context, req *pb.SearchMemoryRequest) (*pb.SearchMemoryResponse, error) {
	by, err := act(ctx, pb.Right_RIGHT_READ, req.GetScope())
	if err != nil {
		return nil, err
	}
	return s.search(ctx, by, req)
}

func (s service) GetMemory(ctx context.Context, req *pb.GetMemoryRequest) (*pb.GetMemoryResponse, error) {
	caller, err := auth.Require(ctx, pb.Right_RIGHT_READ)
	if err == nil {
		err = s.sync(ctx)
	}
	if err != nil {
		return nil, err
	}
	got := s.index.Get(req.GetId(), time.Now())
	if got == nil || !mayRead(caller, principal.Path(got.GetRecords()[0].GetScope().GetPrincipal())) {
		return nil, connect.Errorf(connect.CodeNotFound, "there is no record %.60q", req.GetId())
	}
	return got, nil
}

func (s service) ListMemory(ctx context.Context, req *pb.ListMemoryRequest) (*pb.ListMemoryResponse, error) {
	_, scope, err := enter(ctx, pb.Right_RIGHT_READ, req.GetScope())
	size, sizeErr := rpc.PageSize(req.GetPageSize(), 50)
	if err = cmp.Or(err, sizeErr, checkKinds(req.GetKinds()...)); err != nil {
		return nil, err
	}
	if err := s.sync(ctx); err != nil {
		return nil, err
	}
	listing := index.Listing{Scope: scope, Kinds: req.GetKinds(), Below: req.GetBelow(), History: req.GetHistory(), Size: size, Now: time.Now()}
	if listing.Before, err = strconv.ParseUint(cmp.Or(req.GetPageToken(), "0"), 10, 64); err != nil {
		return nil, rpc.Invalid("pageToken is not one that a listing gave")
	}
	records, next := s.index.List(listing)
	return &pb.ListMemoryResponse{Records: records, NextPageToken: strings.TrimPrefix(strconv.FormatUint(next, 10), "0")}, nil
}

func (s service) EmbedMemory(ctx context.Context, req *pb.EmbedMemoryRequest) (*pb.EmbedMemoryResponse, error) {
	by, err := act(ctx, pb.Right_RIGHT_RUN, &pb.MemoryScope{Principal: req.GetPrincipal()})
	if err = cmp.Or(err, checkBudget(req.GetBudget())); err != nil {
		return nil, err
	}
	w, err := s.owner(ctx)
	if err != nil {
		return nil, err
	}
	purchase := s.purchase(by.job(req.GetBudget()).payer)
	if purchase.Model == "" {
		return nil, connect.NewError(connect.CodeFailedPrecondition, "there is no embedder: set embedder.model in memory.yaml")
	}
	release, err := w.claim(ctx, index.Scope{Principal: principal.Path(by.scope.Principal.Tenant())}, "")
	if err != nil {
		return nil, err
	}
	defer release()
	if err := s.sync(ctx); err != nil {
		return nil, err
	}
	embedded, err := w.embed(ctx, purchase, s.index.Unembedded(by.scope, purchase.Space(), time.Now())...)
	return &pb.EmbedMemoryResponse{Embedded: int32(embedded), Embedding: purchase.report()}, err
}

// runService is what the executor calls. It has bound the scope to its run.
type runService struct{ *Memory }

func node(payer *pb.Payer, scope *pb.MemoryScope) actor {
	return actor{id: payer.GetRun().GetId(), scope: index.ScopeOf(scope), payer: payer}
}

func (s runService) Recall(ctx context.Context, req *pb.RecallRequest) (*pb.RecallResponse, error) {
	found, err := s.search(ctx, node(req.GetPayer(), req.GetSearch().GetScope()), req.GetSearch())
	return &pb.RecallResponse{Found: found}, err
}

func (s runService) Keep(ctx context.Context, req *pb.KeepRequest) (kept *pb.KeepResponse, err error) {
	if kept = new(pb.KeepResponse); req.GetDocument() != nil {
		kept.Document, err = s.indexDocument(ctx, node(req.GetPayer(), req.GetDocument().GetScope()), req.GetDocument())
	} else {
		kept.Record, err = s.remember(ctx, node(req.GetPayer(), req.GetRecord().GetScope()), req.GetRecord())
	}
	return kept, err
}
