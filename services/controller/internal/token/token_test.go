package token_test

import (
	"encoding/base64"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc/oidctest"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/auth"
	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/services/controller/internal/token"
)

type claims = testbed.Claims

const access = `oidc:
  - {name: release, issuer: URL, audience: stipend, require: {owner: 9007199254740993, ref: [main, tags/*]}, principal: "acme/ci/{repository}", rights: [Approve]}
  - {name: staff, issuer: URL, audience: stipend, require: {email: "*@acme.example", groups: staff}, principal: "acme/staff/{email}"}
  - {name: pods, issuer: URL, audience: pods, require: {sub: "*"}, principal: "other/{kubernetes.io.namespace}"}
`

type env struct {
	*testbed.Issuer
	t        testing.TB
	config   *config.Config
	verifier *token.Verifier
	ahead    atomic.Int64
}

func newEnv(t testing.TB) *env {
	e, dir := &env{Issuer: testbed.NewIssuer(), t: t}, t.TempDir()
	t.Cleanup(e.Close)
	err := testbed.Files{"access.yaml": strings.ReplaceAll(access, "URL", e.URL)}.Write(dir)
	if err == nil {
		e.config, err = config.Load(dir, func(string) string { return "" })
	}
	if err != nil {
		t.Fatal(err)
	}
	began := time.Now()
	e.verifier = &token.Verifier{Log: slog.New(slog.DiscardHandler), Now: func() time.Time { return began.Add(time.Duration(e.ahead.Load())) }}
	return e
}

func (e *env) expect(secret, want string) {
	e.t.Helper()
	id, err := e.verifier.Verify(e.t.Context(), e.config, secret, auth.Digest(secret))
	if got := fmt.Sprint(id.KeyID, " ", id.Scope, " ", id.Rights, " ", err); !strings.Contains(got, want) || err != nil && id.Rights != nil {
		e.t.Errorf("got %s, want %s", got, want)
	}
}

func (e *env) pod(more claims) string {
	more["aud"], more["kubernetes.io"] = "pods", claims{"namespace": "jobs"}
	return e.Token(more)
}

func TestClaimsDecideThePrincipal(t *testing.T) {
	e := newEnv(t)
	const owner = 9007199254740993
	for want, given := range map[string]claims{
		"oidc:release:someone acme/ci/acme%2Fapi [RIGHT_APPROVE]": {"owner": owner, "ref": "tags/v1", "repository": "acme/api"},
		"oidc:release:a%0Ab acme/ci/%2A ":                         {"owner": owner, "ref": "main", "repository": "*", "sub": "a\nb", "aud": []string{"x", "stipend"}},
		"acme/staff/ana@acme.example [RIGHT_RUN RIGHT_READ]":      {"email": "ana@acme.example", "email_verified": true, "groups": []string{"x", "staff"}},
		"oidc:pods:someone other/jobs ":                           {"aud": "pods", "kubernetes.io": claims{"namespace": "jobs"}},

		"its owner claim does not":      {"owner": owner - 1, "ref": "main", "repository": "r"},
		"its ref claim does not":        {"owner": owner, "ref": "main2", "repository": "r"},
		"it has no repository claim":    {"owner": owner, "ref": "main"},
		"its repository claim is empty": {"owner": owner, "ref": "main", "repository": ""},
		"is not one value":              {"owner": owner, "ref": "main", "repository": []string{"a", "b"}},
		"longer than 256 bytes":         {"owner": owner, "ref": "main", "repository": strings.Repeat("r", 257)},
		"longer than 32768 bytes":       {"padding": strings.Repeat("r", 32<<10)},
		"unauthenticated: this token":   {"email": "ana@acme.example", "groups": "staff"},
		"unauthenticated: this":         {"email": "ana@acme.example.org", "email_verified": true, "groups": "staff"},
		`its audience, "another"`:       {"aud": "another"},
		`its audience, ""`:              {"aud": nil},
		"its issuer":                    {"iss": e.URL + "/"},
		"it has expired":                {"exp": time.Now().Unix() - 2},
		"has no exp claim":              {"exp": nil},
		"(not before)":                  {"nbf": time.Now().Unix() + 3600},
		"needs a sub claim":             {"sub": nil},
	} {
		e.expect(e.Token(given), want)
	}
	if asked := e.Requests.Load(); asked != 2 {
		t.Errorf("the issuer was asked %d times, want once for its settings and once for its keys", asked)
	}
}

func TestOnlyTheIssuersSignatureCounts(t *testing.T) {
	e, other := newEnv(t), newEnv(t)
	good := strings.Split(e.pod(claims{}), ".")
	payload, _ := base64.RawURLEncoding.DecodeString(good[1])
	e.expect(base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`))+"."+good[1]+".", "not a JWT that is signed")
	e.expect(oidctest.SignIDToken(make([]byte, 32), "k", "HS256", string(payload)), "not a JWT that is signed")
	e.expect(good[0]+"."+strings.Split(e.pod(claims{"sub": "else"}), ".")[1]+"."+good[2], "failed to verify signature")
	e.expect(other.pod(claims{}), "its issuer")
	for range 50 {
		e.expect(other.pod(claims{"iss": e.URL}), "failed to verify signature")
	}
	if e.Requests.Load() > 6 || other.Requests.Load() > 0 {
		t.Errorf("bad tokens caused %d requests, and %d to an issuer that is not configured", e.Requests.Load(), other.Requests.Load())
	}
}

func TestWhatIsRememberedEnds(t *testing.T) {
	e := newEnv(t)
	pass := func(d time.Duration) { e.ahead.Add(int64(d)) }
	short, old := e.pod(claims{"exp": time.Now().Unix() + 20}), e.pod(claims{})
	e.Down.Store(true)
	e.expect(old, "unavailable")
	e.Down.Store(false)
	e.expect(short, "other/jobs")
	pass(30 * time.Second)
	e.expect(short, "expired")

	e.expect(old, "other/jobs")
	e.Rotate()
	fresh := e.pod(claims{})
	e.expect(fresh, "other/jobs")
	pass(2 * time.Minute)
	e.expect(old, "failed to verify signature")

	e.Down.Store(true)
	pass(30 * time.Minute)
	e.expect(fresh, "other/jobs")
	trusting := e.config
	e.config = new(config.Config)
	e.expect(fresh, "its issuer")
	e.config = trusting
	pass(time.Hour)
	e.expect(fresh, "unavailable")
}

func BenchmarkAKnownToken(b *testing.B) {
	e := newEnv(b)
	secret := e.pod(claims{"padding": strings.Repeat("x", 1000)})
	for b.Loop() {
		if _, err := e.verifier.Verify(b.Context(), e.config, secret, auth.Digest(secret)); err != nil {
			b.Fatal(err)
		}
	}
}
