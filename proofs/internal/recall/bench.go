// Package recall times memory at 10,000 and 100,000 chunks.
package recall

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

const (
	dimensions, vocabulary   = 384, 60_000
	perDocument, wordsAChunk = 500, 150
	small, large             = 10_000, 100_000
	searches, writes         = 300, 60
)

// Search is the benchmark. Its searches are timed whole, with the query's metered embedding, from a stand-in that takes no time.
var Search = harness.Proof{Name: "bench-memory", Group: "bench", About: "hybrid search, writes and a rebuild, with 100,000 chunks in one scope", Run: run}

// embed answers with dense vectors that depend on the text. They lean one way, as a real model's do, so most pass min_cosine.
func embed(w http.ResponseWriter, r *http.Request) {
	var request struct{ Input []string }
	_ = json.NewDecoder(r.Body).Decode(&request)
	reply := []byte(`{"usage": {"prompt_tokens": 1}, "data": [`)
	for _, text := range request.Input {
		seed := fnv.New64a()
		_, _ = seed.Write([]byte(text))
		rng := rand.New(rand.NewPCG(seed.Sum64(), 0))
		reply = append(reply, `{"embedding": [`...)
		for range dimensions {
			reply = append(strconv.AppendInt(reply, rng.Int64N(2000)-600, 10), ',')
		}
		reply = append(reply[:len(reply)-1], "]},"...)
	}
	_, _ = w.Write(append(reply[:len(reply)-1], "]}"...))
}

type bench struct {
	*testbed.Process
	// words are as unevenly used as a language's.
	words  *rand.Zipf
	chunks int
}

func (b *bench) text(words int) string {
	var text strings.Builder
	for range words {
		text.WriteString("w" + strconv.FormatUint(b.words.Uint64(), 36) + " ")
	}
	return text.String()
}

func (b *bench) grow(ctx context.Context, to int) error {
	for b.chunks < to {
		var text strings.Builder
		for i := range perDocument {
			fmt.Fprintf(&text, "# Part %d\n\n%s\n\n", b.chunks+i, b.text(wordsAChunk))
		}
		indexed, err := b.Memory.IndexDocument(ctx, &pb.IndexDocumentRequest{Uri: fmt.Sprint(b.chunks, ".md"), Content: &pb.IndexDocumentRequest_Text{Text: text.String()}})
		if err != nil || indexed.GetEmbedding().GetMissing() > 0 {
			return fmt.Errorf("index: %v: %w", indexed, err)
		}
		b.chunks += int(indexed.GetChunks())
	}
	return nil
}

func (b *bench) search(ctx context.Context) error {
	found, err := b.Memory.SearchMemory(ctx, &pb.SearchMemoryRequest{Query: b.text(10), Limit: 10})
	if hits := found.GetHits(); err == nil && !(slices.ContainsFunc(hits, func(h *pb.SearchMemoryResponse_Hit) bool { return h.GetBm25() > 0 }) &&
		slices.ContainsFunc(hits, func(h *pb.SearchMemoryResponse_Hit) bool { return h.GetCosine() > 0 })) {
		return fmt.Errorf("a search was not hybrid: %v", found.GetEmbedding())
	}
	return err
}

func (b *bench) write(ctx context.Context) error {
	_, err := b.Memory.Remember(ctx, &pb.RememberRequest{Text: b.text(20), Kind: pb.MemoryKind_MEMORY_KIND_WORKING})
	return err
}

// latency is in milliseconds.
type latency struct {
	Median float64 `json:"medianMs"`
	P95    float64 `json:"p95Ms"`
}

func measure(ctx context.Context, times int, work func(context.Context) error) (latency, error) {
	took := make([]float64, times)
	for i := range took {
		began := time.Now()
		if err := work(ctx); err != nil {
			return latency{}, err
		}
		took[i] = math.Round(time.Since(began).Seconds()*1e5) / 100
	}
	slices.Sort(took)
	return latency{took[times/2], took[times*95/100]}, nil
}

func run(ctx context.Context, r *harness.Report) error {
	embedder := httptest.NewServer(http.HandlerFunc(embed))
	defer embedder.Close()
	home, err := r.TempDir()
	if err == nil {
		err = testbed.Files{
			"providers.yaml": "providers: {local: {api: openai-chat, base_url: " + embedder.URL + "}}",
			"pricing.yaml":   "models: {local/vectors: {input: 0.02, output: 0}}",
			"tiers.yaml":     "order: [only]\ntiers: {only: {model: local/vectors, max_tokens: 1}}",
			"memory.yaml":    "embedder: {model: local/vectors}",
		}.Write(filepath.Join(home, "config"))
	}
	if err != nil {
		return err
	}
	b := &bench{words: rand.NewZipf(rand.New(rand.NewPCG(r.Arguments.Seed, 0)), 1.05, 2.7, vocabulary)}
	if b.Process, err = r.Up(ctx, home); err != nil {
		return err
	}
	searched, written := map[int]latency{}, map[int]latency{}
	for _, size := range []int{small, large} {
		began, before := time.Now(), b.chunks
		if err := b.grow(ctx, size); err != nil {
			return err
		}
		r.Fact(fmt.Sprintf("chunks indexed a second, up to %d", size), math.Round(float64(b.chunks-before)/time.Since(began).Seconds()))
		if searched[size], err = measure(ctx, searches, b.search); err != nil {
			return err
		} else if written[size], err = measure(ctx, writes, b.write); err != nil {
			return err
		}
	}
	r.Fact("search, by chunks", searched)
	r.Fact("a write until it can be read, by chunks", written)
	r.Check("hybrid search has p95 under 50 ms", searched[large].P95 < 50, "%v ms with %d chunks of %d dimensions", searched[large].P95, b.chunks, dimensions)
	r.Check("a write rebuilds no index", written[large].Median < 3*written[small].Median, "%v ms, against %v ms with a tenth of the chunks", written[large].Median, written[small].Median)

	forgotten, err := measure(ctx, 1, func(ctx context.Context) error {
		_, err := b.Memory.Forget(ctx, &pb.ForgetRequest{Target: &pb.ForgetRequest_Uri{Uri: "0.md"}})
		return err
	})
	if err != nil {
		return err
	}
	r.Fact(fmt.Sprintf("ms to forget a document of %d chunks", perDocument), forgotten.Median)
	b.Stop()
	rebuilt, err := measure(ctx, 1, func(ctx context.Context) (err error) {
		if b.Process, err = r.Up(ctx, home); err != nil {
			return err
		}
		return b.search(ctx)
	})
	r.Fact("ms from a restart to the first search", rebuilt.Median)
	return err
}
