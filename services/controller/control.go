package controller

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/proto"

	"github.com/stipend-run/stipend/pkg/auth"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/services/controller/internal/token"
)

// control is the control lane: keys, and which ledger lane each tenant has.
type control struct {
	lane  *journal.Lane
	state *pb.ControlState
	// digests finds a key by its id.
	digests map[string]string
}

func newControl() *control {
	return &control{state: &pb.ControlState{Keys: map[string]*pb.Key{}, Tenants: map[string]int32{}}, digests: map[string]string{}}
}

// NewControlMachine returns the state of an empty control lane, for a replay.
func NewControlMachine() journal.Machine { return newControl() }

func (c *control) Apply(e *pb.Event) error {
	switch kind := e.GetKind().(type) {
	case *pb.Event_KeyCreated:
		key, digest := kind.KeyCreated.GetKey(), kind.KeyCreated.GetDigest()
		c.state.Keys[digest], c.digests[key.GetId()] = key, digest
	case *pb.Event_KeyRevoked:
		// A key is replaced, never changed, so readers may keep the old one.
		digest := c.digests[kind.KeyRevoked.GetKeyId()]
		if c.state.GetKeys()[digest] == nil {
			return fmt.Errorf("unknown key %s is revoked", kind.KeyRevoked.GetKeyId())
		}
		key := proto.CloneOf(c.state.GetKeys()[digest])
		key.Revoked, c.state.Keys[digest] = e.GetTime(), key
	case *pb.Event_TenantAssigned:
		c.state.Tenants[e.GetTenant()] = kind.TenantAssigned.GetLane()
	default:
		return fmt.Errorf("unknown control event %T: upgrade this service", kind)
	}
	return nil
}

func (c *control) Snapshot() ([]byte, error) { return proto.Marshal(c.state) }

func (c *control) Restore(snapshot []byte) error {
	err := proto.UnmarshalOptions{Merge: true}.Unmarshal(snapshot, c.state)
	for digest, key := range c.state.GetKeys() {
		c.digests[key.GetId()] = digest
	}
	return err
}

// assign returns a tenant's ledger lane. New tenants take the lanes in turn.
func (c *control) assign(ctx context.Context, tenant string, lanes int) (int, error) {
	var lane int
	err := c.lane.Commit(ctx, func(tx *journal.Tx) error {
		if _, ok := c.state.GetTenants()[tenant]; !ok {
			next := int32(len(c.state.GetTenants()) % lanes)
			tx.Emit(&pb.Event{Tenant: tenant, Kind: &pb.Event_TenantAssigned{TenantAssigned: &pb.TenantAssigned{Lane: next}}})
		}
		lane = int(c.state.GetTenants()[tenant])
		return nil
	})
	return lane, err
}

var errUnknownKey = connect.NewError(connect.CodeUnauthenticated, "unknown key: check STIPEND_KEY, or create one with `stipend keys create`")

func (c *control) verify(digest string) (auth.Identity, error) {
	var key *pb.Key
	if _, err := c.lane.Update(func(*journal.Tx) error { key = c.state.GetKeys()[digest]; return nil }); err != nil {
		return auth.Identity{}, err
	}
	id := auth.Identity{KeyID: key.GetId(), Scope: principal.Path(key.GetPrincipal()), Rights: key.GetRights()}
	if key.GetExpires() != nil {
		id.Expires = key.GetExpires().AsTime()
	}
	switch {
	case key == nil:
		return auth.Identity{}, errUnknownKey
	case key.GetRevoked() != nil:
		return auth.Identity{}, connect.NewError(connect.CodeUnauthenticated, "this key has been revoked")
	case !id.Expires.IsZero() && !time.Now().Before(id.Expires):
		return auth.Identity{}, connect.NewError(connect.CodeUnauthenticated, "this key has expired")
	}
	return id, nil
}

// Verify implements [auth.Verifier].
func (c *Controller) Verify(secret string) (auth.Identity, error) {
	id, err := c.identify(context.Background(), secret)
	if c.peers != nil && moved(err) {
		return c.remoteKeys.Verify(secret)
	}
	return id, err
}

// identify checks a key against the lane that has it, or a token against its issuer.
func (c *Controller) identify(ctx context.Context, secret string) (auth.Identity, error) {
	if secret == "" {
		return auth.Identity{}, connect.NewError(connect.CodeUnauthenticated, "no key: send the header Authorization: Bearer KEY")
	}
	if strings.HasPrefix(secret, runKeyPrefix) {
		return c.verifyRunKey(ctx, secret)
	}
	digest := auth.Digest(secret)
	if slices.Contains(c.admins, digest) { // comparing digests leaks nothing of the secret
		return auth.Admin, nil
	}
	if token.Is(secret) {
		return c.tokens.Verify(ctx, c.config.Load(), secret, digest)
	}
	keys, err := c.keys(ctx)
	if err != nil {
		return auth.Identity{}, err
	}
	return keys.verify(digest)
}
