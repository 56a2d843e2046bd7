package auth

import (
	"context"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect/v2"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/gen/stipend/v1/stipendv1connect"
	"github.com/stipend-run/stipend/pkg/principal"
)

const (
	// rememberFor is how long a good key is not asked about again, and so how long a revocation takes to reach every process.
	rememberFor = time.Second
	askTimeout  = 15 * time.Second
)

type remote struct {
	lanes stipendv1connect.LaneServiceClient

	mu sync.Mutex
	// known is dropped whole when its time is up.
	known map[string]Identity
	until time.Time
}

// Remote checks keys with the controller that has them.
func Remote(lanes stipendv1connect.LaneServiceClient) Verifier { return &remote{lanes: lanes} }

func (r *remote) Verify(secret string) (Identity, error) {
	r.mu.Lock()
	if now := time.Now(); now.After(r.until) {
		r.known, r.until = map[string]Identity{}, now.Add(rememberFor)
	}
	known := r.known
	id, ok := known[secret]
	r.mu.Unlock()
	if ok && (id.Expires.IsZero() || time.Now().Before(id.Expires)) {
		return id, nil
	}

	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	proved, err := r.lanes.Identify(ctx, &pb.IdentifyRequest{Secret: strings.ToValidUTF8(secret, "?")})
	if ctx.Err() != nil {
		return Identity{}, connect.NewError(connect.CodeUnavailable, "no controller can check keys just now: try again")
	} else if err != nil {
		return Identity{}, err
	}
	id = Identity{KeyID: proved.GetKeyId(), Scope: principal.Path(proved.GetScope()), Rights: proved.GetRights(), RunID: proved.GetRunId()}
	if proved.GetExpires() != nil {
		id.Expires = proved.GetExpires().AsTime()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	known[secret] = id
	return id, nil
}
