// Package token turns OIDC tokens into identities, as access.yaml says.
//
// Keys are fetched only from configured issuers, never from where a token
// points. A good token is checked once, and then remembered for a short time.
package token

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect/v2"
	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/stipend-run/stipend/pkg/auth"
	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/principal"
)

const (
	maxBytes = 32 << 10
	// Good tokens are forgotten together: after rememberFor, at mostRemembered, and when the configuration is reloaded.
	rememberFor    = time.Minute
	mostRemembered = 50_000
)

// algorithms have public keys. With any other, whoever can check a token could make one.
var algorithms = []jose.SignatureAlgorithm{jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA}

// Is reports whether a secret has the shape of a token, which no generated key has.
func Is(secret string) bool {
	return strings.HasPrefix(secret, "ey") && strings.Count(secret, ".") == 2
}

// Verifier checks tokens.
type Verifier struct {
	Log *slog.Logger
	// Now is the clock.
	Now func() time.Time

	issuers sync.Map // of *issuer, by URL

	mu    sync.Mutex
	known map[string]auth.Identity
	under *config.Config
	until time.Time
}

func refusal(format string, args ...any) error {
	return connect.Errorf(connect.CodeUnauthenticated, "this token is refused: "+format, args...)
}

// Verify returns what a token, which has that digest, proves.
func (v *Verifier) Verify(ctx context.Context, cfg *config.Config, token, digest string) (auth.Identity, error) {
	now := v.Now()
	v.mu.Lock()
	if v.under != cfg || now.After(v.until) || len(v.known) >= mostRemembered {
		v.known, v.under, v.until = map[string]auth.Identity{}, cfg, now.Add(rememberFor)
	}
	known := v.known
	id, ok := known[digest]
	v.mu.Unlock()
	if ok && now.Before(id.Expires) {
		return id, nil
	}
	id, err := v.check(ctx, cfg.Access.OIDC, token)
	if err != nil {
		return auth.Identity{}, err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	known[digest] = id
	return id, nil
}

func (v *Verifier) check(ctx context.Context, trusts []config.Trust, token string) (id auth.Identity, err error) {
	if len(token) > maxBytes {
		return id, refusal("it is longer than %d bytes", maxBytes)
	}
	var said jwt.Claims // by anybody, so far
	parsed, err := jwt.ParseSigned(token, algorithms)
	if err != nil || parsed.UnsafeClaimsWithoutVerification(&said) != nil {
		return id, refusal("it is not a JWT that is signed with RSA, ECDSA or Ed25519")
	}
	if !slices.ContainsFunc(trusts, func(t config.Trust) bool { return t.Issuer == said.Issuer }) {
		return id, refusal("its issuer, %.200q, is not in access.yaml", said.Issuer)
	}
	keys, err := v.issuer(said.Issuer).keysFor(ctx, parsed.Headers[0].KeyID)
	if err != nil {
		return id, err
	}
	// Each entry has its own audience, which is checked with its other claims.
	options := &oidc.Config{SkipClientIDCheck: true, SupportedSigningAlgs: []string{parsed.Headers[0].Algorithm}, Now: v.Now}
	proved, err := oidc.NewVerifier(said.Issuer, keys, options).Verify(ctx, token)
	var all claims
	switch {
	case errors.As(err, new(*oidc.TokenExpiredError)):
		return id, refusal("it has expired, or has no exp claim")
	case err != nil:
		return id, refusal("%.200s", err.Error())
	case proved.Subject == "" || len(proved.Subject) > 1024 || proved.Claims(&all) != nil:
		return id, refusal("it needs a sub claim, of 1024 bytes at most")
	}

	var unmet error
	for _, t := range trusts {
		if t.Issuer != proved.Issuer || !slices.Contains(proved.Audience, t.Audience) {
			continue
		}
		if err := all.meet(t.Require); err != nil {
			unmet = cmp.Or(unmet, fmt.Errorf("%w, for the entry %s of access.yaml", err, t.Name))
			continue
		}
		scope, err := t.Template.Fill(all.one)
		if err != nil {
			return id, refusal("%v, for the principal of the entry %s of access.yaml", err, t.Name)
		}
		return auth.Identity{KeyID: "oidc:" + t.Name + ":" + principal.Escape(proved.Subject, ""), Scope: scope, Rights: t.Granted, Expires: proved.Expiry}, nil
	}
	return id, refusal("%v", cmp.Or(unmet, fmt.Errorf("its audience, %.200q, is not in access.yaml", strings.Join(proved.Audience, " "))))
}
