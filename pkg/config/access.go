package config

import (
	"fmt"
	"maps"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/principal"
)

// Access is access.yaml.
type Access struct {
	OIDC []Trust `yaml:"oidc"`
}

// Trust is an entry under oidc: which tokens it admits, and as whom.
type Trust struct {
	Name      string              `yaml:"name"`
	Issuer    string              `yaml:"issuer"`
	Audience  string              `yaml:"audience"`
	Require   map[string][]string `yaml:"require"`
	Principal string              `yaml:"principal"`
	Rights    []string            `yaml:"rights,flow"`

	Template principal.Template `yaml:"-"`
	Granted  []pb.Right         `yaml:"-"`
}

var trustName = regexp.MustCompile(`^[\w.-]{1,64}$`)

// Authentic reports whether what comes from a URL can be believed: it uses TLS, or stays on this machine.
func Authentic(u *url.URL) bool {
	return u.Scheme == "https" && u.Host != "" || u.Scheme == "http" && (u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback())
}

func (l *loader) access() {
	f := l.file("access")
	f.overlay(&l.Access)
	for i := range l.Access.OIDC {
		key, t := fmt.Sprintf("oidc.%d.", i), &l.Access.OIDC[i]
		if !trustName.MatchString(t.Name) || slices.ContainsFunc(l.Access.OIDC[:i], func(other Trust) bool { return other.Name == t.Name }) {
			f.fault(key+"name", "give each entry a name of its own, of letters, digits, dots and dashes: the journal records it")
		}
		if issuer, err := url.Parse(t.Issuer); err != nil || !Authentic(issuer) || issuer.User != nil || strings.Contains(t.Issuer, "/.well-known/") {
			f.fault(key+"issuer", "write the tokens' iss claim, an https URL (http only on loopback)")
		}
		if strings.TrimSpace(t.Audience) == "" {
			f.fault(key+"audience", "write the tokens' aud claim: without it, a token meant for another service would be good here")
		}
		f.required(key+"require", t.Require)
		var err error
		if t.Template, err = principal.ParseTemplate(t.Principal); err != nil {
			f.fault(key+"principal", "%v", err)
		}
		if t.Rights == nil {
			t.Rights = []string{"run", "read"}
		} else if len(t.Rights) == 0 {
			f.fault(key+"rights", "name a right, or leave this out for run and read")
		}
		for i := range t.Rights {
			f.oneOf(key+"rights", &t.Rights[i], "run", "read", "approve", "admin")
			t.Granted = append(t.Granted, pb.Right(pb.Right_value["RIGHT_"+strings.ToUpper(t.Rights[i])]))
		}
	}
}

// required insists on a claim that tells one holder from another, since a public issuer signs any audience for anybody.
func (f *file) required(key string, claims map[string][]string) {
	telling := false
	for _, claim := range slices.Sorted(maps.Keys(claims)) {
		telling = telling || claim != "iss" && claim != "aud"
		if values := claims[claim]; len(values) == 0 || slices.ContainsFunc(values, func(v string) bool { return v == "" || strings.Count(v, "*") > 1 }) {
			f.fault(key+"."+claim, "write a value or a list of them, each with one * at most")
		}
	}
	if !telling {
		f.fault(key, `name a claim that only your tokens have, since a public issuer signs for anybody; if all of this issuer's are yours, write {sub: "*"}`)
	}
}

// mintingEnvs name the variables with which a program could get a token of its own, and so leave its run's ceiling.
func (a Access) mintingEnvs() []string {
	if slices.ContainsFunc(a.OIDC, func(t Trust) bool { return strings.HasPrefix(t.Issuer, "https://token.actions.") }) {
		return []string{"ACTIONS_ID_TOKEN_REQUEST_TOKEN"}
	}
	return nil
}
