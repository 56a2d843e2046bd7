package bridge

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"connectrpc.com/connect/v2"
	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stipend-run/stipend/pkg/auth"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

const (
	linkLife = 15 * time.Minute
	// maxLinks is how many links one bridge makes in a link's life.
	maxLinks = 10_000
	// redeemTimeout is for a link whose bridge does not answer. One that no bridge has fails at once.
	redeemTimeout = 3 * time.Second
)

var errBadLink = connect.NewError(connect.CodeUnauthenticated, "this sign-in link has been used, or has expired: get another with `stipend console`")

// links are sign-in links. Each is a NATS subscription that answers once, so any bridge can redeem it.
// NATS sees only a digest of the link's code, and the key sealed under the code.
type links struct {
	conn *nats.Conn
	made atomic.Int32
}

// lock derives a link's subject and cipher from its code.
func lock(code string) (subject string, sealer cipher.AEAD, err error) {
	secret := sha256.Sum256([]byte("seal " + code))
	block, err := aes.NewCipher(secret[:])
	if err == nil {
		sealer, err = cipher.NewGCMWithRandomNonce(block)
	}
	return "signin." + auth.Digest(code), sealer, err
}

func (l *links) create(key string) (code string, err error) {
	if l.made.Load() >= maxLinks {
		return "", connect.Errorf(connect.CodeResourceExhausted, "%d sign-in links have been made within %v: try later, or sign in with a key", maxLinks, linkLife)
	}
	code = rand.Text()
	subject, sealer, err := lock(code)
	if err != nil {
		return "", err
	}
	sealed := sealer.Seal(nil, nil, []byte(key), nil) //nolint:gosec // this cipher makes its own random nonce
	subscription, err := l.conn.Subscribe(subject, func(msg *nats.Msg) { _ = msg.Respond(sealed) })
	if err != nil {
		return "", err
	}
	l.made.Add(1)
	time.AfterFunc(linkLife, func() {
		_ = subscription.Unsubscribe() // it may have been used
		l.made.Add(-1)
	})
	return code, errors.Join(subscription.AutoUnsubscribe(1), l.conn.Flush())
}

func (l *links) redeem(ctx context.Context, code string) (key string, err error) {
	subject, sealer, err := lock(code)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, redeemTimeout)
	defer cancel()
	reply, err := l.conn.RequestWithContext(ctx, subject, nil)
	if err != nil {
		return "", errBadLink
	}
	opened, err := sealer.Open(nil, nil, reply.Data, nil)
	return string(opened), err
}

// signIn trades a link's code, sent where a key would be, for its key.
func (b *Bridge) signIn(w http.ResponseWriter, r *http.Request) error {
	key, err := b.links.redeem(r.Context(), keyOf(r))
	if err == nil {
		writeJSON(w, http.StatusOK, map[string]string{"key": key})
	}
	return err
}

type consoleService struct{ *Bridge }

func callerKey(ctx context.Context) string {
	info, _ := connect.CallInfoForServerContext(ctx)
	return auth.Bearer(info.RequestHeader().Get("Authorization"))
}

func (s consoleService) CreateSignIn(ctx context.Context, _ *pb.CreateSignInRequest) (*pb.CreateSignInResponse, error) {
	if _, err := auth.Require(ctx, pb.Right_RIGHT_READ); err != nil {
		return nil, err
	}
	code, err := s.links.create(callerKey(ctx))
	// A fragment is sent to no server, so no log or proxy sees the code.
	return &pb.CreateSignInResponse{Path: "/#/sign-in/" + code, Expires: timestamppb.New(time.Now().Add(linkLife))}, err
}

func (s consoleService) GetSession(ctx context.Context, _ *pb.GetSessionRequest) (*pb.GetSessionResponse, error) {
	caller, err := auth.Require(ctx, pb.Right_RIGHT_READ)
	cfg := s.Config.Load()
	return &pb.GetSessionResponse{
		KeyId: caller.KeyID, Principal: string(caller.Scope), Rights: caller.Rights,
		Currency: cfg.Pricing.Currency, DefaultBudget: cfg.Budgets.DefaultBudget.String(), Simulated: cfg.Simulated,
	}, err
}
