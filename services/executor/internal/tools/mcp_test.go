package tools

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// TestMain lets the test binary stand in for an MCP server on stdio.
func TestMain(m *testing.M) {
	if os.Getenv("SERVE_MCP") != "" {
		_ = mcpServer().Run(context.Background(), &mcp.StdioTransport{})
		return
	}
	m.Run()
}

func mcpServer() *mcp.Server {
	type in struct {
		Text string `json:"text,omitempty"`
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "test"}, nil)
	add := func(tool *mcp.Tool, answer func(*mcp.CallToolRequest, in) (string, error)) {
		mcp.AddTool(server, tool, func(_ context.Context, r *mcp.CallToolRequest, arguments in) (*mcp.CallToolResult, any, error) {
			text, err := answer(r, arguments)
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}, &mcp.ImageContent{MIMEType: "image/png", Data: []byte("png")}}}, nil, err
		})
	}
	add(&mcp.Tool{Name: "echo", Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true}}, func(r *mcp.CallToolRequest, arguments in) (string, error) {
		return fmt.Sprint(arguments.Text, " ", r.Params.Meta[keyMeta], " ", os.Getenv("SERVE_MCP")), nil
	})
	add(&mcp.Tool{Name: "does.fail"}, func(*mcp.CallToolRequest, in) (string, error) { return "", errors.New("no luck") })
	add(&mcp.Tool{Name: "exit"}, func(*mcp.CallToolRequest, in) (string, error) { os.Exit(1); return "", nil })
	return server
}

func TestMCPOverStdio(t *testing.T) {
	self, _ := os.Executable()
	b := newBench(t, fmt.Sprintf("mcp:\n  s: {command: [%q], env: {SERVE_MCP: '${TOOL_KEY}'}}\n  broken: {command: [sh, -c, 'echo no module >&2']}", self))
	b.expect("s__echo", `{"text": "hi"}`, "hi key-1 (hidden)\n[image/png, 3 bytes]")
	b.expect("s__does.fail", `{}`, "error: no luck")
	b.expect("s__nothing", `{}`, "error", "it has s__does_fail_", "s__echo")
	b.expect("broken__x", `{}`, "error: MCP server broken", "no module")
	if !b.expect("s__exit", `{}`, "error").Lost {
		t.Error("a call that the server died in may have had an effect")
	}
	b.expect("s__echo", `{"text": "started again"}`, "started again")
}

func TestMCPOverHTTP(t *testing.T) {
	for _, stateless := range []bool{false, true} {
		handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return mcpServer() }, &mcp.StreamableHTTPOptions{Stateless: stateless})
		remote := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != secret {
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			handler.ServeHTTP(w, r)
		})
		b := newBench(t, strings.ReplaceAll(`mcp:
  wary: {url: URL, headers: {Authorization: "${TOOL_KEY}"}, price: 0.01, tools: {exit: {enabled: false}, does.fail: {kind: verify, price: 0}}}
  trusting: {url: URL, headers: {Authorization: "${TOOL_KEY}"}, trust_hints: true, tools: {exit: {principals: [other]}, does.fail: {enabled: false}}}
  keyless: {url: URL}`, "URL", remote.URL))
		b.expect("wary__echo", `{"text": "hi"}`, "hi key-1")
		b.expect("keyless__echo", `{}`, "error", "Unauthorized")
		found, err := b.box.Find(t.Context(), b.config, "acme", "wary", "trusting", "wary__echo")
		b.must(err)
		var terms []string
		for _, tool := range found {
			terms = append(terms, fmt.Sprintf("%.15s %s %v %v", tool.Name, tool.Kind, *tool.Price, tool.Approved()))
		}
		if got, want := strings.Join(terms, "; "), "wary__does_fail verify 0 false; wary__echo mutate 0.01 true; trusting__echo explore 0 false"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
