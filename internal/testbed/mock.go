// Package testbed is what tests, proofs and benchmarks share: a mock provider
// with a bill of its own, a configuration for it, and the built binary as a process.
package testbed

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/simulator"
)

// The mock's tiers. The names are invented, so nothing can depend on the shipped ones.
const (
	Cheap = "pebble"
	Dear  = "boulder"
)

// AdminKey and ProviderKey are in [Env].
const (
	AdminKey    = "test-admin-key"
	ProviderKey = "sk-mock-provider-secret"
)

// Env is a server's whole environment.
var Env = map[string]string{"STIPEND_ADMIN_KEY": AdminKey, "MOCK_API_KEY": ProviderKey, "SANDBOX_KEY": SandboxKey, "WEBHOOK_SECRET": WebhookSecret}

// prices are dollars per million input, cached and output tokens. A flat call costs $0.0001 an output token, and nothing else.
var prices = map[string][3]string{
	"small": {"1", "0.10", "10"}, "medium": {"2", "0.20", "20"}, "large": {"5", "0.50", "50"}, "flat": {"0", "0", "100"}, "gratis": {"0", "0", "0"},
	"referee": {"1", "0.10", "10"},
}

const searchFee = "0.01"

// Mock is a provider on a loopback port.
type Mock struct {
	*simulator.Provider
	*httptest.Server
}

// Script decides the mock's replies.
type Script = func(*simulator.Request) simulator.Reply

// Echo answers with the first line of the prompt.
func Echo(r *simulator.Request) simulator.Reply {
	line, _, _ := strings.Cut(r.Prompt, "\n")
	return simulator.Reply{Text: "re: " + line[:min(len(line), 200)]}
}

// NewMock serves a script until it is closed.
func NewMock(script Script) *Mock {
	provider := &simulator.Provider{Script: script, Itemize: true}
	return &Mock{provider, httptest.NewServer(provider)}
}

// Close cuts off the calls in flight.
func (m *Mock) Close() {
	m.CloseClientConnections()
	m.Server.Close()
}

// Owed is the mock's own bill.
func (m *Mock) Owed() money.Amount { return Price(m.Bill()) }

// Price prices a bill at the mock's rates, with none of the ledger's arithmetic.
func Price(bill []simulator.Entry) money.Amount {
	total := new(big.Rat)
	add := func(count, per int, price string) {
		rate, _ := new(big.Rat).SetString(price)
		total.Add(total, rate.Mul(rate, big.NewRat(int64(count), int64(per))))
	}
	for _, entry := range bill {
		rates := prices[entry.Model]
		add(entry.Input-entry.Cached, 1e6, rates[0])
		add(entry.Cached, 1e6, rates[1])
		add(entry.Output, 1e6, rates[2])
		add(entry.Searches, 1, searchFee)
	}
	return money.Of(total.FloatString(9))
}

// Files are a configuration folder, by file name. MOCK_URL in them stands for the mock's address.
type Files map[string]string

// Flat is one tier whose cap cannot be lowered, and on which a call holds exactly $0.0001 for each token of its cap.
const Flat = "order: [" + Cheap + "]\ntiers:\n  " + Cheap + ": {model: mock/flat, max_tokens: 10000}\n"

// EveryAPI is a providers.yaml whose mock serves each compatible endpoint.
const EveryAPI = `providers: {mock: {api: openai-chat, base_url: MOCK_URL/v1, api_key_env: MOCK_API_KEY, also: {openai-responses: "", anthropic: ""}}}`

// Config writes a configuration for the mock into a folder, with some files replaced.
func (m *Mock) Config(dir string, replaced Files) error {
	var pricing strings.Builder
	pricing.WriteString("models:\n")
	for model, rates := range prices {
		fmt.Fprintf(&pricing, "  mock/%s: {input: %s, cache_read: %s, output: %s, web_search: %s, context_window: 400000, max_output: 32000}\n",
			model, rates[0], rates[1], rates[2], searchFee)
	}
	files := Files{
		"providers.yaml": "providers:\n  mock: {api: openai-chat, base_url: MOCK_URL/v1, api_key_env: MOCK_API_KEY}\n",
		"pricing.yaml":   pricing.String(),
		"runtime.yaml":   "retries: {backoff: 1ms}\n",
		"tiers.yaml": "order: [" + Cheap + ", " + Dear + "]\ntiers:\n  " + Cheap + ": {model: mock/small, max_tokens: 512}\n  " +
			Dear + ": {model: mock/large, max_tokens: 1024}\nrole_tiers: {answer: " + Dear + "}\n",
	}
	maps.Copy(files, replaced)
	for name, content := range files {
		files[name] = strings.ReplaceAll(content, "MOCK_URL", m.URL)
	}
	return files.Write(dir)
}

// Write writes the files into a folder.
func (files Files) Write(dir string) error {
	err := os.MkdirAll(dir, 0o750)
	for name, content := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return err
}

// Gate holds replies back. Set a reply's Before to its Hold.
type Gate struct {
	// Arrived gets a value for each call that is held.
	Arrived chan struct{}
	open    chan struct{}
	// Open lets every call through, now and later.
	Open func()
}

// NewGate returns a closed gate.
func NewGate() *Gate {
	g := &Gate{Arrived: make(chan struct{}, 100_000), open: make(chan struct{})}
	g.Open = sync.OnceFunc(func() { close(g.open) })
	return g
}

// Hold keeps a call from its reply until the gate opens or the caller leaves.
func (g *Gate) Hold(ctx context.Context, piece int) {
	if piece < 0 {
		g.Arrived <- struct{}{}
		select {
		case <-g.open:
		case <-ctx.Done():
		}
	}
}

// Node is an llm node whose prompt is its id.
func Node(id string, after ...string) *pb.NodeSpec {
	return &pb.NodeSpec{Id: id, After: after, Input: &pb.NodeInput{Prompt: id}}
}

// Fan is n nodes that run in parallel, named prefix0 and so on. MaxTokens may be zero.
func Fan(prefix string, n int, maxTokens int32) *pb.Graph {
	graph := new(pb.Graph)
	for i := range n {
		node := Node(fmt.Sprint(prefix, i))
		node.Input.MaxTokens = maxTokens
		graph.Nodes = append(graph.Nodes, node)
	}
	return graph
}

// Chain is [Fan], one node after the other.
func Chain(prefix string, n int, maxTokens int32) *pb.Graph {
	graph := Fan(prefix, n, maxTokens)
	for i := 1; i < n; i++ {
		graph.Nodes[i].After = []string{graph.GetNodes()[i-1].GetId()}
	}
	return graph
}

// Used is what a run has spent or left unconfirmed.
func Used(run *pb.Run) money.Amount {
	return money.Of(run.GetLedger().GetSpent()) + money.Of(run.GetLedger().GetUnconfirmed())
}

// Audit says what is wrong with an ended run's ledger, by its own figures.
func Audit(run *pb.Run) error {
	book, sums, overrun := run.GetLedger(), map[pb.ChargeStatus]money.Amount{}, false
	for _, charge := range book.GetCharges() {
		sums[charge.GetStatus()] += money.Of(charge.GetCost())
		overrun = overrun || charge.GetOverrun()
	}
	budget := money.Of(book.GetBudget())
	switch {
	case book.GetHeld() != "0":
		return fmt.Errorf("run %s still holds %s", run.GetId(), book.GetHeld())
	case sums[pb.ChargeStatus_CHARGE_STATUS_SETTLED].String() != book.GetSpent() || sums[pb.ChargeStatus_CHARGE_STATUS_UNCONFIRMED].String() != book.GetUnconfirmed():
		return fmt.Errorf("run %s: its charges add up to %v, not to spent %s and unconfirmed %s", run.GetId(), sums, book.GetSpent(), book.GetUnconfirmed())
	case (budget - Used(run)).String() != book.GetRemaining():
		return fmt.Errorf("run %s: remaining is %s", run.GetId(), book.GetRemaining())
	case Used(run) > budget && !overrun:
		return fmt.Errorf("run %s used %v of %v", run.GetId(), Used(run), budget)
	}
	return nil
}
