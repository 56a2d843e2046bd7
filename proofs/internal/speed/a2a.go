package speed

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/tidwall/gjson"

	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// A2A is the same work as a task and as a plain run.
var A2A = harness.Proof{Name: "bench-a2a", Group: "bench", About: "A2A tasks beside plain runs, and reading them back", Run: benchA2A}

// callA2A makes one JSON-RPC call, and returns its result.
func (s *stage) callA2A(ctx context.Context, web *http.Client, method, params string) (gjson.Result, error) {
	body := strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"` + method + `","params":` + params + `}`)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.URL+"/a2a", body)
	if err != nil {
		return gjson.Result{}, err
	}
	request.Header = http.Header{"Authorization": {"Bearer " + s.key}, "A2a-Version": {"1.0"}}
	response, err := web.Do(request)
	if err != nil {
		return gjson.Result{}, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	result := gjson.GetBytes(data, "result")
	if err == nil && !result.Exists() {
		err = fmt.Errorf("%s: %.300s", method, data)
	}
	return result, err
}

func benchA2A(ctx context.Context, r *harness.Report) error {
	s, err := newStage(ctx, r)
	if err != nil {
		return err
	}
	web, c := &http.Client{Transport: pooled()}, client.New(s.URL, s.key)
	var sent atomic.Int64
	var newest atomic.Value
	for _, load := range []struct{ bytes, concurrency int }{{100, 1}, {100, 32}, {100_000, 1}} {
		text := strings.Repeat("word ", load.bytes/5)
		results, err := Compare(ctx, load.concurrency, s.caughtUp, func(ctx context.Context) error {
			_, err := c.Runs.StartRun(ctx, &pb.StartRunRequest{Prompt: text, Budget: "10", Wait: true})
			return err
		}, func(ctx context.Context) error {
			result, err := s.callA2A(ctx, web, "SendMessage", fmt.Sprintf(
				`{"message":{"messageId":"%d","role":"ROLE_USER","parts":[{"text":"%s"}],"metadata":{"urn:stipend:a2a:budget:v1":{"ceiling":"10"}}}}`, sent.Add(1), text))
			if newest.Store(result.Get("task.id").Str); err == nil && result.Get("task.status.state").Str != "TASK_STATE_COMPLETED" {
				err = fmt.Errorf("a task is %s", result.Get("task.status"))
			}
			return err
		})
		if err != nil {
			return err
		}
		r.Fact(fmt.Sprintf("%d bytes, concurrency %d", load.bytes, load.concurrency), map[string]any{"StartRun": results[0], "SendMessage": results[1]})
	}
	var total int64
	reads, err := Compare(ctx, 1, nil, func(ctx context.Context) error {
		_, err := s.callA2A(ctx, web, "GetTask", fmt.Sprintf(`{"id":%q,"historyLength":0}`, newest.Load()))
		return err
	}, func(ctx context.Context) error {
		result, err := s.callA2A(ctx, web, "ListTasks", `{"historyLength":0}`)
		total = result.Get("totalSize").Int()
		return err
	})
	if err == nil {
		r.Fact("reads", map[string]any{"GetTask": reads[0], "ListTasks": reads[1]})
		r.Check("every message is one task", total == sent.Load(), "%d of %d", total, sent.Load())
	}
	return err
}
