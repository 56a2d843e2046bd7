package tools

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/schema"
)

const (
	// startTimeout is the least time that a server gets to start and list its tools.
	startTimeout = 30 * time.Second
	maxMCPTools  = 1000
)

// session is one MCP server, which all runs share. It is connected when first wanted, and again if it has gone away.
type session struct {
	box      *Box
	settings *config.MCPServer
	// turn is held while connecting.
	turn chan struct{}
	link atomic.Pointer[link]
}

// link is one connection, with the tools that the server listed on it.
type link struct {
	*mcp.ClientSession
	secrets
	tools []listed
}

type listed struct {
	*mcp.Tool
	arguments *schema.Schema
}

// session tells servers apart by how they are reached, so a reload keeps those that it has not changed.
func (b *Box) session(name string, settings *config.MCPServer) *session {
	key := fmt.Sprintf("%q", []any{name, settings.Command, settings.Env, settings.URL, settings.Headers})
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.sessions[key] == nil {
		b.sessions[key] = &session{box: b, settings: settings, turn: make(chan struct{}, 1)}
	}
	return b.sessions[key]
}

func (s *session) connect(ctx context.Context) (*link, error) {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if l := s.link.Load(); l != nil {
		return l, nil
	}
	l, complaints := &link{secrets: secrets{getenv: s.box.getenv}}, new(stderr)
	transport, err := s.transport(l, complaints)
	if err == nil {
		// The server gets no capability: it cannot ask for a model call, or for anything else.
		client := mcp.NewClient(&mcp.Implementation{Name: "stipend", Version: "1"}, &mcp.ClientOptions{Capabilities: &mcp.ClientCapabilities{}})
		l.ClientSession, err = client.Connect(ctx, transport, nil)
	}
	if err == nil {
		if err = s.list(ctx, l); err != nil {
			_ = l.Close()
		}
	}
	if err != nil {
		return nil, errors.New(l.hide(cause(ctx, err).Error() + complaints.last()))
	}
	s.link.Store(l)
	go func() {
		_ = l.Wait() // however it ended, the next call connects again
		s.drop(l)
	}()
	return l, nil
}

func (s *session) transport(l *link, complaints *stderr) (mcp.Transport, error) {
	if s.settings.URL != "" {
		values, err := l.expand(s.settings.Headers)
		client := &http.Client{Transport: withHeaders{s.box.client.Transport, values}, CheckRedirect: s.box.client.CheckRedirect}
		return &mcp.StreamableClientTransport{Endpoint: s.settings.URL, HTTPClient: client, DisableStandaloneSSE: true}, err
	}
	command := exec.Command(s.settings.Command[0], s.settings.Command[1:]...) //nolint:noctx // it lasts until the session is closed
	environ, err := l.environ(s.settings.Env)
	command.Env, command.Dir, command.Stderr, command.WaitDelay = environ, s.settings.Dir, complaints, time.Second
	return &mcp.CommandTransport{Command: command, TerminateDuration: time.Second}, err
}

func (s *session) list(ctx context.Context, l *link) error {
	for tool, err := range l.Tools(ctx, nil) {
		if err != nil {
			return err
		} else if len(l.tools) == maxMCPTools {
			return fmt.Errorf("it lists more than %d tools", maxMCPTools)
		}
		if arguments, err := schema.New(tool.InputSchema); err == nil {
			l.tools = append(l.tools, listed{tool, arguments})
		} else {
			s.box.log.Warn("an MCP tool is left out: its schema cannot be read", "tool", tool.Name, "error", err)
		}
	}
	return nil
}

func (s *session) drop(l *link) {
	if l != nil && s.link.CompareAndSwap(l, nil) {
		_ = l.Close() // nothing more is wanted of it
	}
}

func (s *session) close() { s.drop(s.link.Load()) }

type withHeaders struct {
	next   http.RoundTripper
	values map[string]string
}

func (h withHeaders) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	for name, value := range h.values {
		request.Header.Set(name, value)
	}
	return h.next.RoundTrip(request)
}

// stderr keeps a server's last words, which say why it did not start.
type stderr struct {
	mu   sync.Mutex
	text string
}

func (s *stderr) Write(p []byte) (int, error) {
	const most = 1024
	s.mu.Lock()
	defer s.mu.Unlock()
	s.text += string(p)
	s.text = s.text[max(0, len(s.text)-most):]
	return len(p), nil
}

func (s *stderr) last() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if text := strings.TrimSpace(s.text); text != "" {
		return "; it said: " + text
	}
	return ""
}
