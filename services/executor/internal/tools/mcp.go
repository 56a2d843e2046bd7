package tools

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/policy"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/schema"
)

// keyMeta carries a call's idempotency key in its _meta.
const keyMeta = "run.stipend/idempotency-key"

var notInName = regexp.MustCompile(`[^A-Za-z0-9_-]`)

// mcpName is a server's tool as models and graphs name it. One that providers would refuse is changed, and stays unique.
func mcpName(server, tool string) string {
	const longest = 64
	name := server + config.MCPSeparator + tool
	if plain := notInName.ReplaceAllString(name, "_"); plain != name || len(name) > longest {
		return fmt.Sprintf("%.57s_%.3x", plain, sha256.Sum256([]byte(name)))
	}
	return name
}

// mcpTools returns all of a server's tools if name is the server's, and otherwise the one that it names.
func (b *Box) mcpTools(ctx context.Context, cfg *config.Tools, payer principal.Path, server, name string) (found []*Tool, err error) {
	settings, s := cfg.MCP[server], b.session(server, cfg.MCP[server])
	ctx, cancel := context.WithTimeout(ctx, max(cfg.On[server].Timeout, startTimeout))
	defer cancel()
	link, err := s.connect(ctx)
	if err != nil {
		return nil, fmt.Errorf("MCP server %s: %w", server, err)
	}
	var names []string
	for _, listed := range link.tools {
		terms := settings.Tools[listed.Name].Over(hinted(settings, listed.Annotations)).Over(cfg.On[server])
		own := mcpName(server, listed.Name)
		if !terms.Admits(payer) {
			continue
		}
		if names = append(names, own); name == server || name == own || name == server+config.MCPSeparator+listed.Name {
			found = append(found, &Tool{
				Name: own, Description: listed.Description, Arguments: listed.arguments, Terms: terms, Lasts: terms.Timeout,
				Do: func(ctx context.Context, call *Call) Result { return s.call(ctx, listed.Name, own, call) },
			})
		}
	}
	if len(found) == 0 && name != server {
		return nil, fmt.Errorf("MCP server %s has no tool %.80q; it has %s", server, name, strings.Join(names, ", "))
	}
	return found, nil
}

// hinted is what a server says of a tool, if its word is taken.
func hinted(settings *config.MCPServer, hints *mcp.ToolAnnotations) config.Terms {
	switch {
	case !settings.TrustHints || hints == nil:
	case hints.ReadOnlyHint:
		return config.Terms{Kind: policy.Explore, SafeToRepeat: new(true)}
	case hints.IdempotentHint:
		return config.Terms{SafeToRepeat: new(true)}
	}
	return config.Terms{}
}

func (s *session) call(ctx context.Context, tool, source string, call *Call) Result {
	var reply *mcp.CallToolResult
	err := mcp.ErrSessionMissing
	for tries := 0; tries < 2 && errors.Is(err, mcp.ErrSessionMissing); tries++ { // a server that has restarted did not take the call
		var l *link
		if l, err = s.connect(ctx); err != nil {
			return failed("the MCP server: %w", err)
		}
		call.read = l.read
		reply, err = l.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: call.Arguments, Meta: mcp.Meta{keyMeta: call.Key}})
		if errors.Is(err, mcp.ErrSessionMissing) || errors.Is(err, mcp.ErrConnectionClosed) || errors.Is(err, io.EOF) {
			s.drop(l)
		}
	}
	if refusal, ok := errors.AsType[*jsonrpc.Error](err); ok && (refusal.Code == jsonrpc.CodeInvalidParams || refusal.Code == jsonrpc.CodeMethodNotFound) {
		return failed("%w", refusal)
	} else if err != nil {
		return lost(cause(ctx, err))
	}
	var parts []string
	for _, content := range reply.Content {
		parts = append(parts, contentText(content))
	}
	text := strings.Join(parts, "\n")
	if text == "" && reply.StructuredContent != nil {
		text, _ = schema.Encode(reply.StructuredContent) // it came from JSON
	}
	if reply.IsError {
		return Result{Err: errors.New(cmp.Or(text, "the tool reported an error"))}
	}
	return Result{Output: text, Source: source}
}

// contentText is what a model is shown of a result's part. Media is only named.
func contentText(content mcp.Content) string {
	switch c := content.(type) {
	case *mcp.TextContent:
		return c.Text
	case *mcp.ImageContent:
		return fmt.Sprintf("[%s, %d bytes]", c.MIMEType, len(c.Data))
	case *mcp.AudioContent:
		return fmt.Sprintf("[%s, %d bytes]", c.MIMEType, len(c.Data))
	case *mcp.ResourceLink:
		return fmt.Sprintf("[%s: %s]", c.Name, c.URI)
	case *mcp.EmbeddedResource:
		if c.Resource != nil {
			return cmp.Or(c.Resource.Text, "["+c.Resource.URI+"]")
		}
	}
	return "[content of another kind]"
}
