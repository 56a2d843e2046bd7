package speed

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

const (
	usage      = `"usage":{"prompt_tokens":100,"completion_tokens":20,"total_tokens":120}`
	plainReply = `{"id":"c","object":"chat.completion","created":1,"model":"small","choices":[{"index":0,"message":{"role":"assistant","content":"ok"},"finish_reason":"stop"}],` + usage + `}`
	chunk      = `data: {"id":"c","object":"chat.completion.chunk","created":1,"model":"small","choices":[%s]%s}` + "\n\n"
)

var streamedReply = []string{
	fmt.Sprintf(chunk, `{"index":0,"delta":{"role":"assistant","content":"one"}}`, ""),
	strings.Repeat(fmt.Sprintf(chunk, `{"index":0,"delta":{"content":" more"}}`, ""), 18),
	fmt.Sprintf(chunk, `{"index":0,"delta":{},"finish_reason":"stop"}`, "") + fmt.Sprintf(chunk, "", ","+usage) + "data: [DONE]\n\n",
}

// instant is a provider that does as little as it can.
type instant struct{ calls atomic.Int64 }

func (p *instant) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	head := make([]byte, 64)
	n, _ := io.ReadFull(r.Body, head)
	_, _ = io.Copy(io.Discard, r.Body)
	if p.calls.Add(1); !bytes.Contains(head[:n], []byte(`"stream":true`)) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, plainReply)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for _, piece := range streamedReply {
		_, _ = io.WriteString(w, piece)
		_ = http.NewResponseController(w).Flush()
	}
}

// stage is the built binary, with its default settings but for room to spend, before an instant provider.
type stage struct {
	*testbed.Process
	provider    *instant
	providerURL string
	// key is an ordinary one, not the admin key.
	key string
}

func newStage(ctx context.Context, r *harness.Report) (*stage, error) {
	s := &stage{provider: new(instant)}
	server := httptest.NewServer(s.provider)
	r.Cleanup(server.Close)
	s.providerURL = server.URL
	home, err := r.TempDir()
	if err == nil {
		err = (&testbed.Mock{Server: server}).Config(filepath.Join(home, "config"), testbed.Files{
			"budgets.yaml": "max_calls_per_run: 100000000\nprincipals: {bench: {day: 10000000}}",
		})
	}
	if err == nil {
		s.Process, err = r.Up(ctx, home)
	}
	if err != nil {
		return nil, err
	}
	created, err := s.Keys.CreateKey(ctx, &pb.CreateKeyRequest{Principal: "bench/project/user"})
	s.key = created.GetSecret()
	return s, err
}

// caughtUp returns once the projections have.
func (s *stage) caughtUp(ctx context.Context) error {
	if _, err := s.Runs.ListRuns(ctx, &pb.ListRunsRequest{PageSize: 1}); err != nil {
		return err
	}
	_, err := s.Spend.ListCharges(ctx, &pb.ListChargesRequest{PageSize: 1})
	return err
}

// commits counts the journal's commits so far. Each is one fsync.
func (s *stage) commits(ctx context.Context) (total float64, err error) {
	text, err := harness.Get(ctx, s.URL+"/metrics", testbed.AdminKey)
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, "stipend_journal_commit_duration_seconds_count") {
			count, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			total += count
		}
	}
	return total, err
}

// target records a figure beside its target. A benchmark fails only on a wrong result, since speed depends on the machine.
func target(r *harness.Report, name string, got float64, want string, met bool) {
	r.Fact(name, map[string]any{"got": float64(int(got*1000)) / 1000, "target": want, "met": met})
}
