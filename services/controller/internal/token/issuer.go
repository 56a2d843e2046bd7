package token

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"connectrpc.com/connect/v2"
	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/stipend-run/stipend/pkg/config"
)

const (
	// Keys are fetched again in the background after freshFor. While that fails, they serve until usableFor.
	freshFor  = 5 * time.Minute
	usableFor = time.Hour
	// Anybody can send a token that names an unknown key, so an issuer is asked only so often.
	fetchEvery, fetchBurst = 5 * time.Second, 3
	fetchTimeout           = 5 * time.Second
	maxDocumentBytes       = 1 << 20
)

// issuer keeps one issuer's public keys. The library's own set never drops a withdrawn key, and fetches for each bad signature.
type issuer struct {
	*Verifier
	url      string
	keys     atomic.Pointer[keySet]
	fetches  *rate.Limiter
	fetching singleflight.Group
}

type keySet struct {
	oidc.StaticKeySet
	ids     []string
	fetched time.Time
}

func (v *Verifier) issuer(url string) *issuer {
	found, _ := v.issuers.LoadOrStore(url, &issuer{Verifier: v, url: url, fetches: rate.NewLimiter(rate.Every(fetchEvery), fetchBurst)})
	return found.(*issuer)
}

// keysFor returns the keys, after a fetch if they lack the named one.
func (i *issuer) keysFor(ctx context.Context, id string) (*keySet, error) {
	usable := func(keys *keySet) bool { return keys != nil && i.Now().Sub(keys.fetched) < usableFor }
	keys := i.keys.Load()
	if lacking := !usable(keys) || id != "" && !slices.Contains(keys.ids, id); lacking || i.Now().Sub(keys.fetched) > freshFor {
		fetched := i.fetching.DoChan("", func() (any, error) { return nil, i.refresh(context.WithoutCancel(ctx)) })
		if lacking {
			<-fetched
			keys = i.keys.Load()
		}
	}
	if !usable(keys) {
		return nil, connect.Errorf(connect.CodeUnavailable, "the keys of %s cannot be fetched: try again, or see the server's log", i.url)
	}
	return keys, nil
}

func (i *issuer) refresh(ctx context.Context) error {
	if !i.fetches.AllowN(i.Now(), 1) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	keys, err := i.fetch(ctx)
	if err != nil {
		i.Log.Warn("an OIDC issuer's keys cannot be fetched", "issuer", i.url, "error", fmt.Sprintf("%.300s", err.Error()))
		return err
	}
	i.keys.Store(keys)
	return nil
}

func (i *issuer) fetch(ctx context.Context) (*keySet, error) {
	client := &http.Client{Transport: careful{}}
	provider, err := oidc.NewProvider(oidc.ClientContext(ctx, client), i.url)
	if err != nil {
		return nil, err
	}
	var discovered oidc.ProviderConfig
	if err := provider.Claims(&discovered); err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, discovered.JWKSURL, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var listed struct{ Keys []json.RawMessage }
	if err := json.NewDecoder(response.Body).Decode(&listed); err != nil || response.StatusCode != http.StatusOK {
		return nil, errors.Join(fmt.Errorf("%s answered %d, and no key set", discovered.JWKSURL, response.StatusCode), err)
	}
	keys := &keySet{fetched: i.Now()}
	for _, entry := range listed.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(entry) == nil && key.IsPublic() && key.Use != "enc" { // RFC 7517 has other kinds ignored
			keys.PublicKeys, keys.ids = append(keys.PublicKeys, key.Key), append(keys.ids, key.KeyID)
		}
	}
	return keys, nil
}

// careful takes keys only over TLS, after a redirect too, and bounds what it reads.
type careful struct{}

func (careful) RoundTrip(request *http.Request) (*http.Response, error) {
	if !config.Authentic(request.URL) {
		return nil, errors.New("it is not an https URL")
	}
	response, err := http.DefaultTransport.RoundTrip(request)
	if err == nil {
		response.Body = struct {
			io.Reader
			io.Closer
		}{io.LimitReader(response.Body, maxDocumentBytes), response.Body}
	}
	return response, err
}
