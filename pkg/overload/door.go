package overload

import (
	"encoding/json"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/stipend-run/stipend/pkg/auth"
	"github.com/stipend-run/stipend/pkg/rpc"
)

// unitBytes of a body count as one more request, which is about what an idle stream costs.
const unitBytes = 64 << 10

const rpcPrefix = "/stipend."

var (
	// relieving RPCs start with these words. They end work or take access away, so they are never shed.
	relieving = []string{"Settle", "Release", "Cancel", "Close", "Revoke", "SetCaps", "Forget"}
	// reading RPCs start with these. They write nothing, so they are served on a full disk.
	reading = []string{"Get", "List", "Watch", "Export", "Validate"}

	errDiskFull = connect.NewError(connect.CodeUnavailable, "the server's disk is nearly full, so it takes no new work: try again once space has been freed")

	shed, _ = otel.Meter("stipend/overload").Int64Counter("stipend.requests.shed", metric.WithDescription("Requests refused for overload or a full disk."))
)

// Door admits HTTP requests, before their bodies are read.
type Door struct {
	Keys auth.Verifier
	// Limit is how many requests may be in flight.
	Limit func() int
	// DiskFull reports whether the journal is short of space.
	DiskFull func() bool

	shares Shares
}

// Guard sheds the requests of a tenant that has its share in flight, and new work while the disk is full.
// A request without a good key passes, since its handler reads no body before it refuses.
func (d *Door) Guard(next http.Handler) http.Handler {
	rpcErrors := connecthttp.NewErrorWriter()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key := auth.Key(r.Header)
		if key == "" || r.URL.Path == "/metrics" || calls(r, relieving) {
			next.ServeHTTP(w, r)
			return
		}
		caller, err := d.Keys.Verify(key)
		if err != nil {
			next.ServeHTTP(w, r)
			return
		}
		stay, cause := &stay{ReadCloser: r.Body, shares: &d.shares, tenant: caller.Scope.Tenant()}, "overload"
		stay.units = 1 + int(min(max(r.ContentLength, 0), rpc.MaxRequestBytes)/unitBytes)
		if d.DiskFull() && r.Method != http.MethodGet && !calls(r, reading) {
			err, cause = errDiskFull, "disk"
		} else {
			err = d.shares.Take(stay.tenant, stay.units, d.Limit(), "overload.max_requests")
		}
		if err != nil {
			shed.Add(r.Context(), 1, metric.WithAttributes(attribute.String("cause", cause)))
			refuse(w, r, rpcErrors, err)
			return
		}
		defer stay.end()
		if r.ContentLength < 0 {
			r.Body = stay
		}
		next.ServeHTTP(w, r)
	})
}

func calls(r *http.Request, verbs []string) bool {
	method := path.Base(r.URL.Path)
	return strings.HasPrefix(r.URL.Path, rpcPrefix) && slices.ContainsFunc(verbs, func(verb string) bool { return strings.HasPrefix(method, verb) })
}

func refuse(w http.ResponseWriter, r *http.Request, rpcErrors *connecthttp.ErrorWriter, err error) {
	w.Header().Set("Retry-After", "1")
	if strings.HasPrefix(r.URL.Path, rpcPrefix) {
		_ = rpcErrors.Write(w, r, err)
		return
	}
	// OpenAI's and Anthropic's clients both read this shape and this header.
	w.Header().Set("X-Should-Retry", "true")
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusServiceUnavailable)
	_, message, _ := strings.Cut(err.Error(), ": ")
	_ = json.NewEncoder(w).Encode(map[string]any{
		"type": "error", "error": map[string]any{"type": "overloaded_error", "code": "overloaded", "message": "Stipend: " + message, "param": nil},
	})
}

// stay is one request's part of its tenant's share. It grows as a body of no stated length is read.
type stay struct {
	io.ReadCloser
	shares *Shares
	tenant string

	mu          sync.Mutex
	units, read int
}

func (s *stay) Read(p []byte) (int, error) {
	n, err := s.ReadCloser.Read(p)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.read += n
	if more := 1 + s.read/unitBytes - s.units; more > 0 && s.units > 0 {
		s.shares.Add(s.tenant, more)
		s.units += more
	}
	return n, err
}

func (s *stay) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shares.Add(s.tenant, -s.units)
	s.units = 0
}
