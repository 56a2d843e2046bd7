package testbed

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/coreos/go-oidc/v3/oidc/oidctest"
)

// Claims are a token's.
type Claims = map[string]any

// Issuer is an OIDC issuer on loopback.
type Issuer struct {
	*httptest.Server
	// Requests counts what it has been asked. While Down, it answers 503.
	Requests atomic.Int32
	Down     atomic.Bool

	mu        sync.Mutex
	key       *ecdsa.PrivateKey
	published oidctest.Server
}

// NewIssuer starts an issuer.
func NewIssuer() *Issuer {
	i := new(Issuer)
	i.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		i.mu.Lock()
		defer i.mu.Unlock()
		if i.Requests.Add(1); i.Down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		i.published.ServeHTTP(w, r)
	}))
	i.published.SetIssuer(i.URL)
	i.Rotate()
	return i
}

// Rotate withdraws the signing key for a new one.
func (i *Issuer) Rotate() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.key, _ = ecdsa.GenerateKey(elliptic.P256(), rand.Reader) // it never fails
	i.published.PublicKeys = []oidctest.PublicKey{{PublicKey: i.key.Public(), KeyID: rand.Text(), Algorithm: oidc.ES256}}
}

// Token signs a token for the audience "stipend" that lasts a day, but for the given claims. A nil one is left out.
func (i *Issuer) Token(given Claims) string {
	claims := Claims{"iss": i.URL, "aud": "stipend", "sub": "someone", "exp": time.Now().Add(24 * time.Hour).Unix()}
	maps.Copy(claims, given)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	payload, _ := json.Marshal(claims) // they are plain values
	i.mu.Lock()
	defer i.mu.Unlock()
	return oidctest.SignIDToken(i.key, i.published.PublicKeys[0].KeyID, oidc.ES256, string(payload))
}
