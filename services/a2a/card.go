package a2a

import (
	"bytes"
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/a2aproject/a2a-go/v2/a2acrypto"
	"github.com/a2aproject/a2a-go/v2/a2asrv"

	"github.com/stipend-run/stipend/pkg/a2awire"
	"github.com/stipend-run/stipend/pkg/principal"
)

const (
	keysPath = "/.well-known/jwks.json"
	// planSkill is the skill of a message that names none. No agent can have its name.
	planSkill = "stipend.plan"
	// anybody is a principal that no entry under a tool's principals covers.
	anybody principal.Path = principal.Wildcard
	// cardVersion is the agent's, which says nothing of the program's to a caller without a key.
	cardVersion = "1.0.0"
)

var modes = []string{"text/plain", "application/json"}

// base is the URL by which a request reached the server. It is sure unless only the request's own Host header says so.
func (s *Service) base(r *http.Request) (_ *url.URL, sure bool) {
	if configured, err := url.Parse(s.Config.Load().A2A.URL); err == nil && configured.Host != "" {
		return configured, true
	}
	base := &url.URL{Scheme: "http", Host: r.Host}
	if r.TLS != nil {
		base.Scheme = "https"
	}
	local, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	address, _ := netip.ParseAddr(base.Hostname())
	return base, base.Hostname() == "localhost" || address.IsLoopback() || local != nil && local.String() == r.Host
}

func hostPort(u *url.URL) string {
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]))
}

// skills are the planner, and the described agents that a principal may use.
func (s *Service) skills(payer principal.Path) []a2a.AgentSkill {
	cfg := s.Config.Load()
	skills := []a2a.AgentSkill{{ID: planSkill, Name: "Plan and run", Description: "Plans any task within its ceiling, and answers. The default.", Tags: []string{"general"}}}
	for _, name := range slices.Sorted(maps.Keys(cfg.Agents.Named)) {
		if description := cfg.Agents.Named[name].Description; description != "" && cfg.CheckAgent(name, payer) == nil {
			skills = append(skills, a2a.AgentSkill{ID: name, Name: name, Description: description, Tags: []string{"agent"}})
		}
	}
	return skills
}

// card returns a principal's card, and its JSON. If older, that has the fields of A2A 0.3 too.
func (s *Service) card(ctx context.Context, r *http.Request, payer principal.Path, older bool) (*a2a.AgentCard, []byte, error) {
	cfg := s.Config.Load()
	card := &a2a.AgentCard{
		Name: cfg.A2A.Name, Description: cfg.A2A.Description, Version: cardVersion, Skills: s.skills(payer), DefaultInputModes: modes, DefaultOutputModes: modes,
		SecuritySchemes:      a2a.NamedSecuritySchemes{"key": a2a.HTTPAuthSecurityScheme{Scheme: "Bearer", Description: "A Stipend key with the run and read rights."}},
		SecurityRequirements: a2a.SecurityRequirementsOptions{{"key": {}}},
		Capabilities: a2a.AgentCapabilities{Streaming: true, PushNotifications: true, ExtendedAgentCard: true, Extensions: []a2a.AgentExtension{{
			URI: a2awire.Budget, Description: "A message may set its task's ceiling, and every task carries its bill.",
			Params: map[string]any{"currency": cfg.Pricing.Currency},
		}}},
	}
	base, sure := s.base(r)
	for _, version := range []a2a.ProtocolVersion{a2a.Version, a2av0.Version} {
		card.SupportedInterfaces = append(card.SupportedInterfaces,
			&a2a.AgentInterface{URL: base.String() + basePath, ProtocolBinding: a2a.TransportProtocolJSONRPC, ProtocolVersion: version},
			&a2a.AgentInterface{URL: base.String() + basePath, ProtocolBinding: a2a.TransportProtocolHTTPJSON, ProtocolVersion: version},
			&a2a.AgentInterface{URL: hostPort(base), ProtocolBinding: a2a.TransportProtocolGRPC, ProtocolVersion: version})
	}
	encode := func() ([]byte, error) {
		if older {
			return a2av0.NewStaticAgentCardProducer(card).(a2asrv.AgentCardJSONProducer).CardJSON(ctx)
		}
		return json.Marshal(card)
	}
	data, err := encode()
	if err != nil || !sure { // or anybody could have a card signed that sends callers, and their keys, to a host of theirs
		return card, data, err
	}
	signer, err := a2acrypto.NewSigner(a2acrypto.SignerConfig{PrivateKey: s.cardKey, KeyID: s.publicKey()["kid"], JWKSURL: base.String() + keysPath})
	if err != nil {
		return nil, nil, err
	}
	current, err := json.Marshal(card) // which is what an SDK makes of the older fields
	if err != nil {
		return nil, nil, err
	}
	forms := a2awire.SignedForms(current)
	forms[0] = data
	for _, form := range forms {
		signature, err := signer.Sign(ctx, form)
		if err != nil {
			return nil, nil, err
		}
		card.Signatures = append(card.Signatures, *signature)
	}
	data, err = encode()
	return card, data, err
}

func (s *Service) serveCard(w http.ResponseWriter, r *http.Request) {
	_, data, err := s.card(r.Context(), r, anybody, r.Header.Get(a2a.SvcParamVersion) != string(a2a.Version))
	if err != nil {
		refuse(w, http.StatusInternalServerError, "INTERNAL", s.translate(r.Context(), err))
		return
	}
	w.Header().Add("Vary", a2a.SvcParamVersion)
	servePublic(w, r, data)
}

func (h handler) GetExtendedAgentCard(ctx context.Context, _ *a2a.GetExtendedAgentCardRequest) (*a2a.AgentCard, error) {
	c := callerOf(ctx)
	payer, _ := c.Narrow("") // a key's own principal is always within its scope
	card, _, err := h.card(ctx, c.request, payer, false)
	return card, err
}

// publicKey is a JWK, whose id is its RFC 7638 thumbprint.
func (s *Service) publicKey() map[string]string {
	key := map[string]string{"crv": "Ed25519", "kty": "OKP", "x": base64.RawURLEncoding.EncodeToString(s.cardKey.Public().(ed25519.PublicKey))}
	required, _ := json.Marshal(key) // it is only strings
	sum := sha256.Sum256(required)
	key["kid"], key["alg"], key["use"] = base64.RawURLEncoding.EncodeToString(sum[:]), "EdDSA", "sig"
	return key
}

func (s *Service) serveKeys(w http.ResponseWriter, r *http.Request) {
	data, _ := json.Marshal(map[string]any{"keys": []any{s.publicKey()}}) // likewise
	servePublic(w, r, data)
}

func servePublic(w http.ResponseWriter, r *http.Request, data []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "max-age=300")
	w.Header().Set("ETag", fmt.Sprintf(`"%.12x"`, sha256.Sum256(data)))
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
}
