// Package auth says who is calling, and what they may do.
//
// A key fixes a principal and rights. A caller may narrow its principal, and
// never widen it. Errors here are Connect errors, ready to return.
package auth

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect/v2"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/principal"
)

const (
	// SecretPrefix starts every key that Stipend generates.
	SecretPrefix = "stp_"
	// DefaultPrincipal is the admin key's.
	DefaultPrincipal principal.Path = "default"
)

// Rights are all the rights.
var Rights = []pb.Right{pb.Right_RIGHT_RUN, pb.Right_RIGHT_READ, pb.Right_RIGHT_APPROVE, pb.Right_RIGHT_ADMIN}

// Identity is what a key proves.
type Identity struct {
	KeyID string
	// Scope is the key's principal. The admin key's is empty, and covers every tenant.
	Scope   principal.Path
	Rights  []pb.Right
	Expires time.Time
	// RunID is set for a run key, which can spend inside that run and has no right besides.
	RunID string
}

// Admin is the identity of the server's admin key.
var Admin = Identity{KeyID: "admin", Rights: Rights}

// Verifier turns a secret into an identity.
type Verifier interface {
	Verify(secret string) (Identity, error)
}

// NewSecret generates a key.
func NewSecret() string { return SecretPrefix + rand.Text() }

// Digest is all that is stored of a secret.
func Digest(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

// Bearer returns the secret of an Authorization header, or "".
func Bearer(header string) string {
	if scheme, secret, _ := strings.Cut(header, " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(secret)
	}
	return ""
}

// Key returns the secret, from where either API puts a provider's key.
// A client that has both may take one from its own settings, so a Stipend key wins.
func Key(header http.Header) string {
	bearer, apiKey := Bearer(header.Get("Authorization")), strings.TrimSpace(header.Get("X-Api-Key"))
	if strings.HasPrefix(apiKey, SecretPrefix) {
		return apiKey
	}
	return cmp.Or(bearer, apiKey)
}

// RightName gives a right as users write it.
func RightName(r pb.Right) string { return strings.ToLower(strings.TrimPrefix(r.String(), "RIGHT_")) }

// Has reports whether the key has a right.
func (id Identity) Has(right pb.Right) bool { return slices.Contains(id.Rights, right) }

// Need fails unless the key has a right.
func (id Identity) Need(right pb.Right) error {
	if !id.Has(right) {
		return connect.Errorf(connect.CodePermissionDenied, "this key lacks the %s right", RightName(right))
	}
	return nil
}

// Within returns the principal that a caller named, or the key's scope if it named none.
func (id Identity) Within(requested string) (principal.Path, error) {
	if requested == "" {
		return id.Scope, nil
	}
	path, err := principal.Parse(requested)
	if err != nil {
		return "", connect.NewError(connect.CodeInvalidArgument, err.Error())
	}
	if !id.Scope.Covers(path) {
		return "", connect.Errorf(connect.CodePermissionDenied, "this key acts for %s, and cannot act for %s", id.Scope, path)
	}
	return path, nil
}

// Narrow is [Identity.Within] for acting, so the admin key gets its default principal.
func (id Identity) Narrow(requested string) (principal.Path, error) {
	if requested == "" && id.Scope == "" {
		return DefaultPrincipal, nil
	}
	return id.Within(requested)
}

type contextKey struct{}

// With attaches an identity to a context.
func With(ctx context.Context, id Identity) context.Context {
	return context.WithValue(ctx, contextKey{}, id)
}

// Caller returns the identity of a context, which has no right if there is none.
func Caller(ctx context.Context) Identity {
	id, _ := ctx.Value(contextKey{}).(Identity)
	return id
}

// Require returns the caller, if it has a right.
func Require(ctx context.Context, right pb.Right) (Identity, error) {
	id := Caller(ctx)
	return id, id.Need(right)
}

// PassKey makes a service's call to another with its own caller's key, unless the call has one.
func PassKey(next connect.ClientFunc) connect.ClientFunc {
	return func(ctx context.Context, spec connect.Spec) (connect.ClientStream, error) {
		out, _ := connect.CallInfoForClientContext(ctx)
		if in, ok := connect.CallInfoForServerContext(ctx); ok && out.RequestHeader().Get("Authorization") == "" {
			out.RequestHeader().Set("Authorization", in.RequestHeader().Get("Authorization"))
		}
		return next(ctx, spec)
	}
}

// Interceptor refuses a call without a valid key, before its message is read.
func Interceptor(verifier Verifier) connect.ServerInterceptor {
	return func(next connect.ServerFunc) connect.ServerFunc {
		return func(ctx context.Context, spec connect.Spec, stream connect.ServerStream) error {
			info, _ := connect.CallInfoForServerContext(ctx)
			id, err := verifier.Verify(Bearer(info.RequestHeader().Get("Authorization")))
			if err != nil {
				return err
			}
			return next(With(ctx, id), spec, stream)
		}
	}
}
