package controller

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/stipend-run/stipend/pkg/auth"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/rpc"
)

const listingPage = 100

// listing is a request for one page of what the ledger has at or below a principal. A page comes from one lane.
type listing struct {
	*Controller
	scope principal.Path
	limit int
	// The page starts in this lane, after this place in it.
	lane  int
	after string
}

func (c *Controller) listing(ctx context.Context, requested string, pageSize int32, token string) (l listing, err error) {
	caller, err := auth.Require(ctx, pb.Right_RIGHT_READ)
	if l.Controller = c; err == nil {
		l.scope, err = caller.Within(requested)
	}
	if err == nil {
		l.limit, err = rpc.PageSize(pageSize, listingPage)
	}
	if lane, after, _ := strings.Cut(token, ":"); err == nil && token != "" {
		n, parseErr := strconv.ParseUint(lane, 10, 8)
		if l.lane, l.after = int(n), after; parseErr != nil {
			err = rpc.Invalid("pageToken is not one that this method returned")
		}
	}
	return l, err
}

// page returns the places of the page's items in order, their book, and the token for the rest. Items offers everything in a book.
func (l listing) page(ctx context.Context, items func(b *book, add func(payer, place string))) (from *book, places []string, next string, err error) {
	err = l.search(ctx, l.scope, l.lane, func(_ *journal.Tx, b *book) (bool, error) {
		from = b
		items(b, func(payer, place string) {
			if (b.number != l.lane || place > l.after) && l.scope.Covers(principal.Path(payer)) {
				places = append(places, place)
			}
		})
		return len(places) > 0, nil
	})
	slices.Sort(places) // the ledger need not stand still for this
	switch {
	case len(places) > l.limit:
		places, next = places[:l.limit], strconv.Itoa(from.number)+":"+places[l.limit-1]
	case len(places) > 0 && l.scope == "" && from.number+1 < l.lanes():
		next = strconv.Itoa(from.number+1) + ":"
	}
	return from, places, next, err
}
