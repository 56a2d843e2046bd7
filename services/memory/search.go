package memory

import (
	"cmp"
	"context"
	"strings"
	"time"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/rpc"
	"github.com/stipend-run/stipend/pkg/vector"
	"github.com/stipend-run/stipend/services/memory/internal/index"
)

const defaultHits = 5

// search goes by words alone if it gets no vector for the query, and its response says why.
func (m *Memory) search(ctx context.Context, by actor, req *pb.SearchMemoryRequest) (*pb.SearchMemoryResponse, error) {
	switch {
	case strings.TrimSpace(req.GetQuery()) == "" || len(req.GetQuery()) > maxQueryBytes:
		return nil, rpc.Invalid("give a query of at most %d KiB", maxQueryBytes>>10)
	case req.GetLimit() < 0 || req.GetLimit() > index.MostHits:
		return nil, rpc.Invalid("limit is from 1 to %d", index.MostHits)
	}
	if err := checkKinds(req.GetKinds()...); err != nil {
		return nil, err
	} else if err := m.sync(ctx); err != nil {
		return nil, err
	}
	purchase := m.purchase(by.payer)
	query := index.Query{
		Scope: by.scope, Kinds: req.GetKinds(), Text: req.GetQuery(), Space: purchase.Space(),
		MinCosine: m.Config.Load().Memory.MinCosine.Float(), Limit: int(cmp.Or(req.GetLimit(), defaultHits)),
	}
	if m.index.HasVectors(by.scope, query.Space) {
		vectors, err := purchase.buy(ctx, []string{req.GetQuery()})
		if err != nil {
			return nil, err
		} else if len(vectors) > 0 {
			query.Vector = vector.FromBytes(vectors[0])
		}
	}
	query.Now = time.Now()
	return &pb.SearchMemoryResponse{Hits: m.index.Search(query), Embedding: purchase.report()}, nil
}
