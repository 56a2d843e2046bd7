package controller

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strings"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stipend-run/stipend/pkg/auth"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/rpc"
)

type keyService struct{ *Controller }

// commit decides on the control lane.
func (s keyService) commit(ctx context.Context, fn func(*journal.Tx, *control) error) error {
	keys, err := s.keys(ctx)
	if err != nil {
		return err
	}
	return keys.lane.Commit(ctx, func(tx *journal.Tx) error { return fn(tx, keys) })
}

func (s keyService) CreateKey(ctx context.Context, req *pb.CreateKeyRequest) (*pb.CreateKeyResponse, error) {
	caller, err := auth.Require(ctx, pb.Right_RIGHT_ADMIN)
	if err != nil {
		return nil, err
	}
	path, err := caller.Narrow(req.GetPrincipal())
	if err != nil {
		return nil, err
	}
	rights := slices.Compact(slices.Sorted(slices.Values(req.GetRights())))
	if len(rights) == 0 {
		rights = []pb.Right{pb.Right_RIGHT_RUN, pb.Right_RIGHT_READ}
	}
	for _, right := range rights {
		if !slices.Contains(auth.Rights, right) {
			return nil, rpc.Invalid("%v is not a right: use %v", right, auth.Rights)
		}
		if err := caller.Need(right); err != nil {
			return nil, err
		}
	}
	if ttl := req.GetTtl(); ttl != nil && ttl.AsDuration() <= 0 {
		return nil, rpc.Invalid("ttl is not above zero")
	}
	if err := checkLabel("name", req.GetName()); err != nil {
		return nil, err
	}

	secret := auth.NewSecret()
	key := &pb.Key{Id: "key-" + strings.ToLower(rand.Text()[:12]), Principal: string(path), Rights: rights, Name: req.GetName(), CreatedBy: caller.KeyID}
	return &pb.CreateKeyResponse{Secret: secret, Key: key}, s.commit(ctx, func(tx *journal.Tx, _ *control) error {
		key.Created = timestamppb.New(tx.Now)
		expires := caller.Expires
		if asked := tx.Now.Add(req.GetTtl().AsDuration()); req.GetTtl() != nil && (expires.IsZero() || asked.Before(expires)) {
			expires = asked
		}
		if !expires.IsZero() {
			key.Expires = timestamppb.New(expires)
		}
		tx.Emit(&pb.Event{Tenant: path.Tenant(), Kind: &pb.Event_KeyCreated{KeyCreated: &pb.KeyCreated{Key: key, Digest: auth.Digest(secret)}}})
		return nil
	})
}

func (s keyService) ListKeys(ctx context.Context, req *pb.ListKeysRequest) (*pb.ListKeysResponse, error) {
	caller, err := auth.Require(ctx, pb.Right_RIGHT_ADMIN)
	if err != nil {
		return nil, err
	}
	scope, err := caller.Within(req.GetPrincipal())
	if err != nil {
		return nil, err
	}
	var keys []*pb.Key
	err = s.commit(ctx, func(_ *journal.Tx, c *control) error {
		for _, key := range c.state.GetKeys() {
			if scope.Covers(principal.Path(key.GetPrincipal())) {
				keys = append(keys, key)
			}
		}
		return nil
	})
	slices.SortFunc(keys, func(a, b *pb.Key) int {
		return cmp.Or(a.GetCreated().AsTime().Compare(b.GetCreated().AsTime()), cmp.Compare(a.GetId(), b.GetId()))
	})
	return &pb.ListKeysResponse{Keys: keys}, err
}

func (s keyService) RevokeKey(ctx context.Context, req *pb.RevokeKeyRequest) (*pb.RevokeKeyResponse, error) {
	caller, err := auth.Require(ctx, pb.Right_RIGHT_ADMIN)
	if err != nil {
		return nil, err
	}
	response := new(pb.RevokeKeyResponse)
	return response, s.commit(ctx, func(tx *journal.Tx, c *control) error {
		digest := c.digests[req.GetKeyId()]
		key := c.state.GetKeys()[digest]
		path := principal.Path(key.GetPrincipal())
		if key == nil || !caller.Scope.Covers(path) {
			return connect.Errorf(connect.CodeNotFound, "no key has the id %.40q: see `stipend keys list`", req.GetKeyId())
		}
		if key.GetRevoked() == nil {
			tx.Emit(&pb.Event{Tenant: path.Tenant(), Kind: &pb.Event_KeyRevoked{KeyRevoked: &pb.KeyRevoked{KeyId: key.GetId(), By: caller.KeyID}}})
		}
		response.Key = c.state.GetKeys()[digest]
		return nil
	})
}
