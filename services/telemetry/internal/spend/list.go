package spend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/rpc"
)

const (
	chargesPage = 1000
	// parallelReads hides the round trips to JetStream: on a quiet server, each charge has a commit of its own.
	parallelReads = 16
)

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
	response.Charges = make([]*pb.ListedCharge, len(found))
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(parallelReads)
	for first, next := 0, 0; first < len(found); first = next {
		for next < len(found) && found[next].position.commit() == found[first].position.commit() {
			next++
		}
		places, into := found[first:next], response.GetCharges()[first:next]
		readers.Go(func() error { return s.fetch(ctx, places, into) })
	}
	return response, readers.Wait()
}

// fetch reads charges that are all in one commit.
func (s *Store) fetch(ctx context.Context, places []cursor, into []*pb.ListedCharge) error {
	events, err := s.Read(ctx, places[0].position.commit())
	if err != nil {
		return err
	}
	for i, at := range places {
		if at.position.index() >= len(events) {
			return errDamaged
		}
		event := events[at.position.index()]
		charge := event.GetCharged().GetCharge()
		of := series{model: charge.GetModel()}
		into[i] = &pb.ListedCharge{Charge: charge, RunId: event.GetRunId(), Provider: of.provider(), Simulated: of.simulated(), Recorded: event.GetTime()}
	}
	return nil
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
