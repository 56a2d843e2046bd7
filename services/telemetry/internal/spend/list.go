package spend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/rpc"
)

const chargesPage = 1000

// List returns a page of the charges at or below a principal. It reads them from the journal itself.
func (s *Store) List(ctx context.Context, under principal.Path, req *pb.ListChargesRequest) (*pb.ListChargesResponse, error) {
	limit, err := rpc.PageSize(req.GetPageSize(), chargesPage)
	if err != nil {
		return nil, err
	}
	found, err := s.find(ctx, under, req, limit+1)
	if err != nil {
		return nil, err
	}
	response := new(pb.ListChargesResponse)
	if len(found) > limit {
		found = found[:limit]
		response.NextPageToken = fmt.Sprintf("%d-%d", found[limit-1].quarter, found[limit-1].position)
	}
	var commit uint64
	var events []*pb.Event
	for _, at := range found {
		if at.position.commit() != commit {
			commit = at.position.commit()
			if events, err = s.Read(ctx, commit); err != nil {
				return nil, err
			}
		}
		if at.position.index() >= len(events) {
			return nil, errDamaged
		}
		event := events[at.position.index()]
		charge := event.GetCharged().GetCharge()
		of := series{model: charge.GetModel()}
		response.Charges = append(response.Charges, &pb.ListedCharge{
			Charge: charge, RunId: event.GetRunId(), Provider: of.provider(), Simulated: of.simulated(), Recorded: event.GetTime(),
		})
	}
	return response, nil
}

// find returns the places of a request's next charges, in order: all of them, or at least so many.
func (s *Store) find(ctx context.Context, under principal.Path, req *pb.ListChargesRequest, count int) (found []cursor, err error) {
	var after cursor
	if token := req.GetPageToken(); token != "" {
		if _, err := fmt.Sscanf(token, "%d-%d", &after.quarter, &after.position); err != nil {
			return nil, rpc.Invalid("pageToken is not one that this method returned")
		}
	}
	sc, err := s.begin(ctx, under, req.GetFilter())
	if err != nil {
		return nil, err
	}
	defer func() { _ = sc.tx.Rollback() }()
	sc.after = after
	collect := func() visitor {
		room := count
		return func(q int64, e *entry) bool {
			found, room = append(found, cursor{q, e.position}), room-1
			return room > 0
		}
	}
	err = errors.Join(sc.settled(ctx, false, collect()), sc.unconfirmed(ctx, collect()))
	slices.SortFunc(found, func(a, b cursor) int {
		return cmp.Or(cmp.Compare(a.quarter, b.quarter), cmp.Compare(a.position, b.position))
	})
	return found, err
}
