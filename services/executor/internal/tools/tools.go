// Package tools makes tool calls: built in, HTTP, MCP, paid resources and remote agents.
//
// It only does the work. Whether a call may be made, what is held for it and
// what is journalled is the executor's business, and no credential is read
// before [Tool.Run]. A tool reaches only configured folders, configured
// servers and public addresses. Its output is data, with any credential taken out.
//
// To add a built-in tool, give it settings in package config and an entry in [builtin].
package tools

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/gen/stipend/v1/stipendv1connect"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/schema"
)

// Tool is one thing that can be called.
type Tool struct {
	Name, Description string
	Arguments         *schema.Schema
	config.Terms
	// Lasts is the longest that a call can take, cleaning up included.
	Lasts time.Duration

	// Do is the work. Call it through Run.
	Do func(context.Context, *Call) Result
	// undo, if set, cleans up after a call that a crash interrupted.
	undo func(context.Context, *Call) Result
	// peer is set for a remote agent.
	peer *config.Peer
}

// Call is one attempt.
type Call struct {
	// Arguments have been checked against the tool's schema.
	Arguments map[string]any
	// ID names the call within its run, and Key everywhere. Both are the same for every attempt.
	ID, Key string
	Tenant  string
	// Payer is the node that the call is for, and Agent its named agent, if it has one.
	Payer *pb.Payer
	Agent string
	// Held is what the attempt's hold is for, in Currency.
	Held     money.Amount
	Currency string
	// Started is when the attempt began.
	Started time.Time
	// MaxOutput is how much of an output is kept.
	MaxOutput int
	// Life outlasts the call's own context: it ends only when the server stops.
	Life context.Context //nolint:containedctx // cleaning up must go on after a cancel
	// Resource is the id of what the call has created. Created puts one on disk.
	Resource string
	Created  func(id string) error

	secrets
}

// Bill says what a call cost.
type Bill int

const (
	// AtPrice is the tool's price.
	AtPrice Bill = iota
	// Free means that nothing was billed.
	Free
	// Reported is the result's Cost.
	Reported
	// Unknown leaves the whole hold unconfirmed.
	Unknown
)

// Result is how a call ended.
type Result struct {
	Output, Source string
	Err            error
	// Lost says that the call may have had its effect in spite of Err. Fatal says that Err ends the node.
	Lost, Fatal bool
	// Unfinished says that the server stopped before the call had cleaned up, which the next one must do.
	Unfinished bool
	// Exhausted, if set, is why a remote agent's budget or limit cut its work short.
	Exhausted string
	Bill      Bill
	Cost      money.Amount
}

// failed is for a call that had no effect.
func failed(format string, args ...any) Result {
	return Result{Err: fmt.Errorf(format, args...), Bill: Free}
}

// lost is for one whose outcome is unknown.
func lost(err error) Result { return Result{Err: err, Lost: true, Bill: Unknown} }

// Run makes a call, within the tool's timeout if it has one.
func (t *Tool) Run(ctx context.Context, call *Call) Result {
	if t.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, t.Timeout, fmt.Errorf("it did not end within its timeout of %v", t.Timeout))
		defer cancel()
	}
	return call.clean(t.Do(ctx, call))
}

// Interrupted gives the result of a call that a crash interrupted, and deletes what it created. The tool may be nil.
func (t *Tool) Interrupted(ctx context.Context, call *Call) Result {
	if t == nil || t.undo == nil {
		return lost(errInterrupted)
	}
	return call.clean(t.undo(ctx, call))
}

var errInterrupted = errors.New("the server stopped during the call")

// clean makes a result fit for the journal and for a model.
func (c *Call) clean(r Result) Result {
	r.Output, r.Source = cut(c.hide(r.Output), c.MaxOutput), cut(c.hide(r.Source), 2048)
	if r.Exhausted = cut(c.hide(r.Exhausted), 2048); r.Err != nil {
		r.Err = errors.New(cut(c.hide(r.Err.Error()), c.MaxOutput))
	}
	return r
}

// cut keeps a long text's start and end, where a command puts its verdict.
func cut(text string, limit int) string {
	if over := len(text) - limit; over > 0 {
		mark := fmt.Sprintf("\n[… about %d bytes are left out …]\n", over)
		head := (limit - len(mark)) * 3 / 4
		text = text[:head] + mark + text[len(text)-(limit-len(mark)-head):]
	}
	return strings.ToValidUTF8(text, "?")
}

func (c *Call) text(name string) string {
	text, _ := c.Arguments[name].(string)
	return text
}

// Box has every tool of one server. It keeps connections to MCP servers until it is closed.
type Box struct {
	// Memory serves the recall, remember and index tools.
	Memory stipendv1connect.RunMemoryServiceClient

	getenv func(string) string
	log    *slog.Logger
	// client reaches configured servers. It follows no redirect, which could take a credential elsewhere.
	client *http.Client

	mu       sync.Mutex
	sessions map[string]*session
}

// New returns a box that reads credentials with getenv.
func New(getenv func(string) string, log *slog.Logger) *Box {
	return &Box{getenv: getenv, log: log, sessions: map[string]*session{}, client: &http.Client{
		Transport:     http.DefaultTransport.(*http.Transport).Clone(),
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// NewCall starts a call that reads the box's credentials.
func (b *Box) NewCall() *Call { return &Call{secrets: secrets{getenv: b.getenv}} }

// builtin makes each built-in tool from its settings.
var builtin = map[string]func(*Box, *config.Tools) *Tool{
	config.FetchURL: fetchURL, config.WebSearch: webSearch, config.CreateReminder: createReminder,
	config.ReadFile: readFile, config.ListFiles: listFiles, config.WriteFile: writeFile, config.RunCommand: runCommand,
	config.Recall: recall, config.Remember: remember, config.Index: index,
}

// Find returns the tools that names stand for, each once. An MCP server's name stands for all of its tools.
// With an error, it still returns those that it found.
func (b *Box) Find(ctx context.Context, cfg *config.Tools, payer principal.Path, names ...string) (found []*Tool, err error) {
	for _, name := range names {
		tools, findErr := b.find(ctx, cfg, payer, name)
		for _, tool := range tools {
			if !slices.ContainsFunc(found, func(t *Tool) bool { return t.Name == tool.Name }) {
				found = append(found, tool)
			}
		}
		err = errors.Join(err, findErr)
	}
	return found, err
}

func (b *Box) find(ctx context.Context, cfg *config.Tools, payer principal.Path, name string) ([]*Tool, error) {
	if err := cfg.Check(name, payer); err != nil {
		return nil, err
	}
	var tool *Tool
	switch server, _, _ := strings.Cut(name, config.MCPSeparator); {
	case cfg.MCP[server] != nil:
		return b.mcpTools(ctx, cfg, payer, server, name)
	case cfg.Peers[name] != nil:
		tool = b.peer(cfg.Peers[name], cfg.On[name])
		tool.Name = name
		return []*Tool{tool}, nil
	case cfg.HTTP[name] != nil:
		tool = b.httpTool(cfg.HTTP[name])
	case cfg.Resources[name] != nil:
		tool = b.resource(cfg.Resources[name])
	default:
		tool = builtin[name](b, cfg)
	}
	tool.Name, tool.Terms = name, cfg.On[name]
	tool.Lasts += tool.Timeout
	return []*Tool{tool}, nil
}

// Close ends the MCP servers that the box started.
func (b *Box) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	var closing sync.WaitGroup
	for _, s := range b.sessions {
		closing.Go(s.close)
	}
	closing.Wait()
	b.client.CloseIdleConnections()
}

// Arguments compiles, when it is first wanted, the schema of an object from the JSON of its properties.
func Arguments(properties string, required ...string) func() *schema.Schema {
	return sync.OnceValue(func() *schema.Schema {
		decoded, err := schema.Decode("{" + properties + "}")
		var compiled *schema.Schema
		if err == nil {
			compiled, err = schema.New(map[string]any{"type": "object", "properties": decoded, "required": append([]string{}, required...), "additionalProperties": false})
		}
		if err != nil {
			panic(err)
		}
		return compiled
	})
}
