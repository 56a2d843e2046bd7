package config

import (
	"cmp"
	"math"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/policy"
	"github.com/stipend-run/stipend/pkg/schema"
)

// Placeholder matches {{name}} in a template.
var Placeholder = regexp.MustCompile(`\{\{\s*([\pL\pN_][\pL\pN_.-]*)\s*\}\}`)

// Besides a call's arguments, a template may use these.
const (
	// CallKey is the same for every attempt at one call, and for no other call.
	CallKey = "call.key"
	// ResourceID is the vendor's id of a resource, and ResourceTTL its ttl in seconds.
	ResourceID  = "resource.id"
	ResourceTTL = "resource.ttl_seconds"
)

// mostRate keeps a day of a resource within range.
const mostRate = 100_000 * money.Unit

// Secrets are headers or variables. ${NAME} in a value is read from the environment when it is used.
type Secrets map[string]string

// MarshalYAML hides the values.
func (s Secrets) MarshalYAML() (any, error) {
	hidden := map[string]string{}
	for name := range s {
		hidden[name] = "(hidden)"
	}
	return hidden, nil
}

// Endpoint is one HTTP request, as a template.
type Endpoint struct {
	Method string `yaml:"method,omitempty"`
	URL    string `yaml:"url"`
	// Body is sent as JSON.
	Body any `yaml:"body,omitempty"`
	// Output is the path of the part of a JSON reply that is wanted. Default: all of it.
	Output string `yaml:"output,omitempty"`
}

// Remote is what tools that call an API have in common.
type Remote struct {
	Terms       `yaml:",inline"`
	Description string         `yaml:"description"`
	Schema      map[string]any `yaml:"schema,omitempty"`
	Headers     Secrets        `yaml:"headers,omitempty"`
	Cost        struct {
		// Paths are tried in order, in a JSON reply.
		Paths []string `yaml:"paths,flow"`
		// Unit is what a figure of 1 is worth. Default: 1.
		Unit money.Amount `yaml:"unit"`
	} `yaml:"cost,omitempty"`
	// Arguments is Schema, compiled.
	Arguments *schema.Schema `yaml:"-"`
}

// HTTPTool is one request for each call.
type HTTPTool struct {
	Remote   `yaml:",inline"`
	Endpoint `yaml:",inline"`
}

// Resource is something paid for by the hour, which each call creates, uses and deletes.
type Resource struct {
	Remote      `yaml:",inline"`
	RatePerHour *money.Amount `yaml:"rate_per_hour"`
	TTL         time.Duration `yaml:"ttl"`
	// The output of Create and of Find is the resource's id. Find looks for one whose creation was interrupted.
	Create Endpoint `yaml:"create"`
	Find   Endpoint `yaml:"find,omitempty"`
	Use    Endpoint `yaml:"use"`
	Delete Endpoint `yaml:"delete"`
}

func (f *file) httpTool(name string, t *HTTPTool) {
	key := "http." + name
	f.endpoint(key, &t.Endpoint, http.MethodPost, f.remote(key, &t.Remote))
	if len(t.Cost.Paths) > 0 && (t.Price == nil || *t.Price == 0) {
		f.fault(key+".price", "state the most that one call can cost")
	}
	f.turnOn("http", name, &t.Terms)
}

func (f *file) resource(name string, r *Resource) {
	key := "resources." + name
	known := append(f.remote(key, &r.Remote), ResourceTTL)
	f.endpoint(key+".create", &r.Create, http.MethodPost, known)
	if r.Create.Output = cmp.Or(r.Create.Output, "id"); r.Find.URL != "" {
		if f.endpoint(key+".find", &r.Find, http.MethodGet, known); r.Find.Output == "" || !strings.Contains(r.Find.URL+r.Find.Output, CallKey) {
			f.fault(key+".find", "it must look for {{%s}} in its url or output, and give the path of the id as output", CallKey)
		}
	}
	f.endpoint(key+".use", &r.Use, http.MethodPost, append(known, ResourceID))
	f.endpoint(key+".delete", &r.Delete, http.MethodDelete, append(known, ResourceID))
	switch {
	case r.RatePerHour == nil || r.TTL < time.Second || r.TTL > 24*time.Hour:
		f.fault(key, "give rate_per_hour, and a ttl from 1s to 24h")
	case len(r.Cost.Paths) > 0 && *r.RatePerHour == 0 && r.Price == nil:
		f.fault(key+".rate_per_hour", "a resource that reports a cost is not free: state its highest rate")
	case r.SafeToRepeat != nil && *r.SafeToRepeat:
		f.fault(key+".safe_to_repeat", "an interrupted resource is deleted, and never created again")
	default:
		// What is held: the rate for the whole ttl, and any fee that price states.
		rate, seconds := *r.RatePerHour, money.Amount(math.Ceil(r.TTL.Seconds()))
		held := (rate*seconds+3599)/3600 + *cmp.Or(r.Price, new(money.Amount))
		if rate > mostRate || held > money.Max {
			f.fault(key+".rate_per_hour", "it is above %v", mostRate)
		}
		terms := r.Terms
		terms.Price, terms.Kind, terms.SafeToRepeat, terms.Timeout = &held, cmp.Or(r.Kind, policy.Verify), new(false), min(cmp.Or(r.Timeout, r.TTL), r.TTL)
		f.turnOn("resources", name, &terms)
	}
}

// remote checks what the kinds of tool share, and returns the names that their templates may use.
func (f *file) remote(key string, r *Remote) (known []string) {
	if r.Description == "" {
		f.fault(key+".description", "say what the tool does: it is all that a model knows of it")
	}
	if r.Cost.Unit = cmp.Or(r.Cost.Unit, money.Unit); r.Cost.Unit > money.Unit {
		f.fault(key+".cost.unit", "it is above 1: write 0.01 for cents, or 0.000001 for micros")
	}
	if r.Schema == nil {
		r.Schema = map[string]any{"properties": map[string]any{}}
	}
	if _, typed := r.Schema["type"]; !typed {
		r.Schema["type"] = "object"
	}
	var err error
	if r.Arguments, err = schema.New(r.Schema); err != nil {
		f.fault(key+".schema", "%v", err)
	} else if r.Schema["type"] != "object" {
		f.fault(key+".schema", "arguments are of type object")
	}
	properties, _ := r.Schema["properties"].(map[string]any)
	for name := range properties {
		known = append(known, name)
	}
	return append(known, CallKey)
}

func (f *file) endpoint(key string, e *Endpoint, method string, known []string) {
	e.Method = strings.ToUpper(cmp.Or(e.Method, method))
	if !slices.Contains([]string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}, e.Method) {
		f.fault(key+".method", "%.20q is not GET, POST, PUT, PATCH or DELETE", e.Method)
	}
	f.address(key+".url", e.URL)
	body, err := schema.Encode(e.Body)
	if err != nil {
		f.fault(key+".body", `it cannot be sent as JSON: put quotes around a value like "{{name}}"`)
	}
	for _, used := range Placeholder.FindAllStringSubmatch(e.URL+" "+body, -1) {
		if !slices.Contains(known, used[1]) {
			f.fault(key, "%s is neither a property of the schema nor known here; the names are %s", used[0], strings.Join(slices.Sorted(slices.Values(known)), ", "))
		}
	}
}

// address checks a URL. No placeholder can stand in its host, so no argument chooses where a call goes.
func (f *file) address(key, text string) {
	if u, err := url.Parse(text); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" || u.User != nil {
		f.fault(key, "it is not an http or https URL with a fixed host and no password")
	}
}
