package index_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/vector"
	"github.com/stipend-run/stipend/services/memory/internal/index"
)

var acme = index.Scope{Principal: "acme"}

// add stores a document whose chunks have the vectors that their texts give.
func add(x *index.Index, id, supersedes string, texts ...string) {
	content, vectors := &pb.MemoryContent{Sources: []*pb.MemorySource{{Uri: id}}}, &pb.MemoryVectors{Space: "s", Vectors: map[int32][]byte{}}
	for i, text := range texts {
		content.Chunks, vectors.Vectors[int32(i)] = append(content.Chunks, &pb.MemoryContent_Chunk{Text: text}), vectorOf(text).Bytes()
	}
	x.Store(nil, &pb.MemoryStored{Id: id, Scope: acme.Proto(), Kind: pb.MemoryKind_MEMORY_KIND_DOCUMENT, Supersedes: supersedes}, content)
	x.Embed(id, vectors)
}

func vectorOf(text string) vector.Vector {
	v, _ := vector.Unit([]float32{float32(len(text)), float32(strings.Count(text, "1")), float32(strings.Count(text, "2"))})
	return v
}

func TestScoresAreBM25(t *testing.T) {
	x := index.New()
	add(x, "d", "", "cat cat dog", "dog", "bird bird bird bird bird")
	hits := x.Search(index.Query{Scope: acme, Text: "Cats", Limit: 5})
	want := math.Log(1+2.5/1.5) * 2 * 2.2 / (2 + 1.2) // one of three chunks has it twice, at the mean length
	if len(hits) != 1 || math.Abs(hits[0].GetBm25()-want) > 1e-6 {
		t.Errorf("got %v, want one hit at %v", hits, want)
	}
}

func TestWordsMatchAsPeopleTypeThem(t *testing.T) {
	x := index.New()
	add(x, "d", "", "Le café", "ＡＢＣ-123", "東京都に住む", "ПРИВЕТ мир", "the ﬁnal_report", "!!!")
	for i, query := range []string{"CAFE", "abc", "東京", "привет", "final"} {
		if hits := x.Search(index.Query{Scope: acme, Text: query, Limit: 5}); len(hits) != 1 || int(hits[0].GetRecord().GetChunk()) != i+1 {
			t.Errorf("%s finds %v", query, hits)
		}
	}
}

// Whatever has been superseded, forgotten and swept away, an index answers as one that only ever had the rest.
func TestAnIndexEqualsOneBuiltFromWhatIsLeft(t *testing.T) {
	for seed := range uint64(30) {
		rng, x := rand.New(rand.NewPCG(seed, 0)), index.New()
		type document struct{ ids, texts []string }
		var live []document
		for step := range 150 {
			d := document{ids: []string{fmt.Sprint("m", step)}}
			for range rng.IntN(12) + 1 {
				d.texts = append(d.texts, fmt.Sprintf("w%d w%d w%d", rng.IntN(5), rng.IntN(30), rng.IntN(300)))
			}
			supersedes := ""
			if i, op := rng.IntN(len(live)+1), rng.IntN(4); i < len(live) && op < 2 {
				if old := live[i].ids; op == 0 {
					x.Forget(nil, &pb.MemoryForgotten{Ids: old})
				} else {
					supersedes, d.ids = old[0], append(d.ids, old...)
				}
				live = slices.Delete(live, i, i+1)
			}
			add(x, d.ids[0], supersedes, d.texts...)
			live = append(live, d)
		}
		fresh := index.New()
		for _, d := range live {
			add(fresh, d.ids[0], "", d.texts...)
		}
		text := fmt.Sprintf("w%d w%d", rng.IntN(5), rng.IntN(30))
		query := index.Query{Scope: acme, Text: text, Vector: vectorOf(text), Space: "s", Limit: 100}
		if got, want := x.Search(query), fresh.Search(query); len(want) != 100 || !slices.EqualFunc(got, want, func(a, b *pb.SearchMemoryResponse_Hit) bool {
			return a.GetRecord().GetId() == b.GetRecord().GetId() && a.GetBm25() == b.GetBm25() && a.GetCosine() == b.GetCosine()
		}) {
			t.Fatalf("seed %d: got %v, want %v", seed, got, want)
		}
	}
}
