package speed

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"runtime"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

var gatewayInstalls = []harness.Install{
	// With a later version of its server library, Portkey fails every stream: Portkey-AI/gateway#1389.
	harness.Npm("@portkey-ai/gateway@1.15.2", "@hono/node-server@1.14.1"),
	harness.Conda("litellm=1.82.6", "pip"),
	// conda-forge has the library without what its proxy needs.
	harness.Once([]string{"conda/bin/python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "litellm[proxy]==1.82.6", "httptools"}),
}

// gateway is a Chat endpoint. Stipend is to have so many times a peer's rate.
type gateway struct {
	name, url string
	header    http.Header
	target    float64
}

// chat is one call, read to its end.
func (g gateway) chat(size int, stream bool) Work {
	return post(g.url+"/v1/chat/completions", g.header.Clone(), testbed.ChatBody(size, stream), map[bool]string{false: `"stop"`, true: "[DONE]"}[stream])
}

// startLiteLLM gives it a worker for each core, and no database, so it checks no key and keeps no budget.
// Gunicorn forks them, where Uvicorn would kill one that is slow to start.
func startLiteLLM(ctx context.Context, r *harness.Report, provider string) (gateway, error) {
	g := gateway{"LiteLLM", "http://127.0.0.1:4000", http.Header{}, 10}
	dir, err := r.TempDir()
	if err == nil {
		err = testbed.Files{"litellm.yaml": fmt.Sprintf("model_list: [{model_name: small, litellm_params: {model: openai/small, api_base: %q, api_key: none}}]", provider+"/v1")}.Write(dir)
	}
	if err != nil {
		return g, err
	}
	return g, launch(ctx, r, g.chat(1<<10, true), []string{"LITELLM_LOCAL_MODEL_COST_MAP=True", "LITELLM_LOG=ERROR", "LITELLM_MODE=PRODUCTION"},
		"litellm", "--config", filepath.Join(dir, "litellm.yaml"), "--host", "127.0.0.1", "--port", "4000", "--num_workers", fmt.Sprint(runtime.NumCPU()), "--run_gunicorn", "--telemetry", "False")
}

// startPortkey runs it as it is shipped, in one process, without its console. It keeps no budget.
func startPortkey(ctx context.Context, r *harness.Report, provider string) (gateway, error) {
	header := http.Header{"Authorization": {"Bearer none"}, "X-Portkey-Provider": {"openai"}, "X-Portkey-Custom-Host": {provider + "/v1"}}
	g := gateway{"Portkey", "http://127.0.0.1:8787", header, 2}
	return g, launch(ctx, r, g.chat(1<<10, true), []string{"NODE_ENV=production"}, "gateway", "--headless", "--port=8787")
}
