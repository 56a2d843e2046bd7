// Package caching proves the semantic cache with a real embedder.
package caching

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

const (
	// The target: at this rate of true hits, the guard at least halves the false ones.
	targetRate = 0.40
	// shipped is the default min_cosine.
	shipped = 0.92
)

var script = harness.Source("internal/caching/embedder.py")

// Semantic is proof p6.
var Semantic = harness.Proof{
	Name: "p6", Group: "proofs", About: "the semantic cache and its guard, with all-MiniLM-L6-v2 on loopback",
	Install: []harness.Install{
		harness.Pip("onnxruntime==1.32.0", "tokenizers==1.0.1", "huggingface_hub==2.9.0"),
		harness.Once([]string{"venv/bin/python", script, "fetch", "model"}),
	},
	Run: run,
}

// stage is the binary, before a mock provider and the real embedder.
type stage struct {
	*testbed.Process
	mock     *testbed.Mock
	embedder string
	contexts atomic.Int64
}

func run(ctx context.Context, r *harness.Report) error {
	s, err := start(ctx, r)
	if err != nil {
		return err
	}
	if err := s.basics(ctx, r); err != nil {
		return err
	}
	wiki, err := paws()
	if err != nil {
		return err
	} else if wiki == nil {
		r.Fact("paws", "left out: set "+testbed.DataEnv+" to a folder that has paws/test.tsv")
	}
	near := families()
	if err := s.sweep(ctx, r, "near-miss families", near); err != nil {
		return err
	}
	wrong := map[string][]string{}
	for _, p := range near {
		if p.hit && !p.same && p.cosine >= shipped {
			wrong[p.family] = append(wrong[p.family], p.first+" / "+p.second)
		}
	}
	r.Fact("near misses that hit at the default threshold", wrong)
	return s.sweep(ctx, r, "PAWS", wiki)
}

func start(ctx context.Context, r *harness.Report) (*stage, error) {
	server := exec.CommandContext(ctx, r.Installed("venv", "bin", "python"), script, "serve", r.Installed("model"))
	var log bytes.Buffer
	server.Stderr = &log
	stdout, err := server.StdoutPipe()
	if err == nil {
		err = server.Start()
	}
	if err != nil {
		return nil, err
	}
	r.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
	var port int
	if _, err := fmt.Fscan(stdout, &port); err != nil {
		return nil, fmt.Errorf("the embedder did not start: %w\n%s", server.Wait(), &log)
	}
	s := &stage{embedder: fmt.Sprintf("http://127.0.0.1:%d/v1", port)}
	// With no threshold, each reply shows the guard's verdict alone, and every threshold can be applied afterwards.
	s.Process, s.mock, err = r.Mocked(ctx, testbed.Echo, testbed.Files{
		"providers.yaml": "providers: {mock: {api: openai-chat, base_url: MOCK_URL/v1}, local: {api: openai-chat, base_url: " + s.embedder + "}}",
		"pricing.yaml":   "models: {mock/small: {input: 1, output: 10}, mock/large: {input: 5, output: 50}, local/minilm: {input: 0.02, context_window: 4096}}",
		"cache.yaml":     "mode: semantic\nembedder: {model: local/minilm}\nmin_cosine: 0",
	})
	return s, err
}

func post(ctx context.Context, url string, header http.Header, request any) (http.Header, []byte, error) {
	body, _ := json.Marshal(request) // it is maps of strings
	out, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return nil, nil, err
	}
	out.Header = header
	response, err := http.DefaultClient.Do(out)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", url, response.Status, body)
	}
	return response.Header, body, err
}

func (s *stage) ask(ctx context.Context, payer, system, question string) (http.Header, []byte, error) {
	return post(ctx, s.URL+"/v1/chat/completions", http.Header{"Authorization": {"Bearer " + testbed.AdminKey}, "Stipend-Principal": {payer}}, map[string]any{
		"model": testbed.Dear, "messages": []map[string]string{{"role": "system", "content": system}, {"role": "user", "content": question}},
	})
}

// cosine asks the embedder itself, and shares no arithmetic with the controller.
func (s *stage) cosine(ctx context.Context, a, b string) (cosine float64, dimensions int, err error) {
	var reply struct {
		Data [2]struct{ Embedding []float64 }
	}
	_, body, err := post(ctx, s.embedder+"/embeddings", http.Header{}, map[string]any{"input": []string{a, b}})
	if err == nil {
		err = json.Unmarshal(body, &reply)
	}
	var dot, xx, yy float64
	for i, x := range reply.Data[0].Embedding {
		y := reply.Data[1].Embedding[i]
		dot, xx, yy = dot+x*y, xx+x*x, yy+y*y
	}
	return dot / math.Sqrt(xx*yy), len(reply.Data[0].Embedding), err
}

func (s *stage) basics(ctx context.Context, r *harness.Report) error {
	meaning, dimensions, err := s.cosine(ctx, "The physician cured the child.", "A doctor healed a kid.")
	if err != nil {
		return err
	}
	words, _, err := s.cosine(ctx, "The physician cured the child.", "The butcher cured the ham.")
	if err != nil {
		return err
	}
	r.Check("the embedder is no stub", dimensions == 384 && meaning > words+0.2, "%d dimensions; %.3f for the same meaning in other words, %.3f for the same words", dimensions, meaning, words)

	var outcomes []string
	var hit http.Header
	var answers [][]byte
	for i, q := range [][2]string{
		{"acme/web/ann", "Find flights from Oslo to Rome."}, {"acme/web/ann", "Please find me flights from Oslo to Rome."}, {"acme/web/ann", "Find flights from Oslo to Rome."},
		{"acme/web/ann", "Find flights from Rome to Oslo."}, {"acme/web/bob", "Find flights from Oslo to Rome."},
	} {
		header, body, err := s.ask(ctx, q[0], "You book trips.", q[1])
		if err != nil {
			return err
		} else if i == 1 {
			hit = header
		}
		outcomes, answers = append(outcomes, header.Get("Stipend-Cache")), append(answers, body)
	}
	r.Check("a paraphrase and a repeat hit; a reversal and another user miss", strings.Join(outcomes, " ") == "miss semantic exact miss miss" && bytes.Equal(answers[0], answers[1]) && s.mock.Calls() == 3,
		"%v, and %d calls reached the provider", outcomes, s.mock.Calls())
	got, err := s.Runs.GetRun(ctx, &pb.GetRunRequest{RunId: hit.Get("Stipend-Run-Id")})
	book := got.GetRun().GetLedger()
	if err != nil || len(book.GetCharges()) != 2 {
		return fmt.Errorf("the hit's ledger is %v: %w", book, err)
	}
	lookup, first := book.GetCharges()[0], testbed.Price(s.mock.Bill()[:1])
	r.Check("a hit costs its lookup alone, and records what it saved", lookup.GetModel() == "local/minilm" && book.GetSpent() == lookup.GetCost() && money.Of(book.GetSaved()) == first,
		"it cost %s and saved %s; the provider billed the first answer at %v", book.GetSpent(), book.GetSaved(), first)
	return nil
}

// try has the controller answer a pair's first question, and then its second, in a context of their own.
func (s *stage) try(ctx context.Context, p *pair) error {
	system := fmt.Sprint("Context ", s.contexts.Add(1))
	if _, _, err := s.ask(ctx, "sweep", system, p.first); err != nil {
		return err
	}
	header, _, err := s.ask(ctx, "sweep", system, p.second)
	if err != nil {
		return err
	}
	p.hit = header.Get("Stipend-Cache") != "miss"
	if p.reported, _ = strconv.ParseFloat(header.Get("Stipend-Cache-Cosine"), 64); p.first == p.second {
		p.reported = 1
	}
	p.cosine, _, err = s.cosine(ctx, p.first, p.second)
	return err
}

func (s *stage) sweep(ctx context.Context, r *harness.Report, name string, pairs []*pair) error {
	group, trying := errgroup.WithContext(ctx)
	group.SetLimit(4)
	for _, p := range pairs {
		group.Go(func() error { return s.try(trying, p) })
	}
	if err := group.Wait(); err != nil || len(pairs) == 0 {
		return err
	}
	var worst float64
	for _, p := range pairs {
		worst = max(worst, math.Abs(max(p.cosine, 0)-p.reported))
	}
	r.Check(name+": the controller's cosines are right", worst < 1e-5, "%d pairs, at most %.1e apart", len(pairs), worst)
	var plain, guarded []rates
	for _, threshold := range []float64{0.80, 0.85, 0.90, shipped, 0.95, 0.97, 0.99} {
		plain, guarded = append(plain, ratesAt(pairs, threshold, false)), append(guarded, ratesAt(pairs, threshold, true))
	}
	r.Fact(name+", by cosine alone", plain)
	r.Fact(name+", with the guard", guarded)
	without, with := reaching(pairs, targetRate, false), reaching(pairs, targetRate, true)
	r.Check(name+": at 0.40 true hits, the guard at least halves the false ones", with.True >= targetRate && with.False <= without.False/2, "cosine alone: %v; with the guard: %v", without, with)
	return nil
}
