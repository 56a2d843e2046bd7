package client

import (
	"context"
	"crypto/rand"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// closeTimeout is how long a hold's closing may take, beyond the client's patience.
const closeTimeout = 30 * time.Second

// Hold is money set aside for something that the caller pays for itself. It is not safe for concurrent use.
type Hold struct {
	ID, RunID, Amount string

	client *Client
	// decided is set once the caller has said how the hold closes, whether or not the server heard it.
	decided bool
}

// WithHold takes a hold, and calls spend only if it is granted. A refusal is a [*BudgetError].
//
// Spend should settle or release the hold. If it does neither and succeeds, the whole amount is charged.
// If it does neither and fails, the cost is unknown, so the hold stays open and becomes an unconfirmed charge at its deadline.
func (c *Client) WithHold(ctx context.Context, request *pb.HoldRequest, spend func(*Hold) error) error {
	own := &pb.HoldRequest{RequestId: rand.Text()}
	proto.Merge(own, request)
	granted, err := retry(ctx, c, brief, c.Holds.Hold, own)
	if err != nil {
		return err
	}
	hold := &Hold{ID: granted.GetHold().GetId(), RunID: granted.GetRunId(), Amount: granted.GetHold().GetAmount(), client: c}
	if err = spend(hold); err == nil && !hold.decided {
		_, err = hold.Settle(ctx, hold.Amount)
	}
	return err
}

// Settle charges the real cost, and frees the rest. It goes on after the context has ended, since the money has been spent.
func (h *Hold) Settle(ctx context.Context, cost string) (*pb.SettleResponse, error) {
	ctx, cancel := h.closing(ctx)
	defer cancel()
	return retry(ctx, h.client, brief, h.client.Holds.Settle, &pb.SettleRequest{HoldId: h.ID, Cost: cost})
}

// Release frees a hold of which nothing was spent.
func (h *Hold) Release(ctx context.Context, reason string) error {
	ctx, cancel := h.closing(ctx)
	defer cancel()
	_, err := retry(ctx, h.client, brief, h.client.Holds.Release, &pb.ReleaseRequest{HoldId: h.ID, Reason: reason})
	return err
}

func (h *Hold) closing(ctx context.Context) (context.Context, context.CancelFunc) {
	h.decided = true
	return context.WithTimeout(context.WithoutCancel(ctx), h.client.Patience+closeTimeout)
}
