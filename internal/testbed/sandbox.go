package testbed

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"

	"github.com/tidwall/gjson"
)

// SandboxKey is the credential that a [Sandbox] wants, from SANDBOX_KEY.
const SandboxKey = "sandbox-secret-key"

// Sandbox is a vendor's API for machines that are billed until they are deleted.
type Sandbox struct {
	*httptest.Server
	// Before, if set, runs in each "create", "use" and "delete", after its effect. It may return a status to fail with.
	Before func(r *http.Request, step string) int
	// Bill is the reply to a delete.
	Bill string

	mu       sync.Mutex
	requests int
	created  int
	// machines are ids, by name.
	machines map[string]string
}

// NewSandbox serves until it is closed. Each machine costs $0.00092.
func NewSandbox() *Sandbox {
	s := &Sandbox{Bill: `{"cost": {"totalMicros": 920}}`, machines: map[string]string{}}
	s.Server = httptest.NewServer(s)
	return s
}

// Tools is a tools.yaml with the sandbox, whose every use holds $0.06.
func (s *Sandbox) Tools() string {
	return strings.ReplaceAll(`resources:
  sandbox:
    description: Run a command on a new machine.
    schema: {properties: {command: {type: string}}, required: [command]}
    rate_per_hour: 0.36
    ttl: 10m
    headers: {Authorization: "Bearer ${SANDBOX_KEY}"}
    create: {url: URL/machines, body: {name: "{{call.key}}", ttl: "{{resource.ttl_seconds}}"}}
    find: {url: "URL/machines?name={{call.key}}", output: machines.0.id}
    use: {url: "URL/machines/{{resource.id}}/exec", body: {command: "{{command}}"}, output: stdout}
    delete: {url: "URL/machines/{{resource.id}}?includeUsage=true"}
    cost: {paths: [cost.totalMicros, totalMicros], unit: 0.000001}
`, "URL", s.URL)
}

// Counts gives the requests that have arrived, the machines that were created, and those that are still running.
func (s *Sandbox) Counts() (requests, created, running int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests, s.created, len(s.machines)
}

func (s *Sandbox) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	step, status, reply := s.act(r, gjson.ParseBytes(body))
	if s.Before != nil && step != "" {
		status = max(status, s.Before(r, step))
	}
	w.WriteHeader(status)
	_, _ = io.WriteString(w, reply)
}

func (s *Sandbox) act(r *http.Request, body gjson.Result) (step string, status int, reply string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests++
	switch {
	case r.Header.Get("Authorization") != "Bearer "+SandboxKey:
		return "", http.StatusUnauthorized, "{}"
	case r.Method == http.MethodGet && s.machines[r.FormValue("name")] == "":
		return "", http.StatusOK, `{"machines": []}`
	case r.Method == http.MethodGet:
		return "", http.StatusOK, fmt.Sprintf(`{"machines": [{"id": %q}]}`, s.machines[r.FormValue("name")])
	case r.URL.Path == "/machines":
		s.created++
		s.machines[body.Get("name").Str] = fmt.Sprint("mach-", s.created)
		return "create", http.StatusOK, fmt.Sprintf(`{"id": "mach-%d"}`, s.created)
	}
	for name, id := range s.machines {
		if r.URL.Path == "/machines/"+id+"/exec" {
			return "use", http.StatusOK, fmt.Sprintf(`{"stdout": %q}`, "ran "+body.Get("command").Str)
		} else if r.URL.Path == "/machines/"+id && r.Method == http.MethodDelete {
			delete(s.machines, name)
			return "delete", http.StatusOK, s.Bill
		}
	}
	return "", http.StatusNotFound, "{}"
}
