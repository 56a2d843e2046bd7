package index

import (
	"cmp"
	"math"
	"runtime"
	"slices"
	"sync"
	"time"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/vector"
	"github.com/stipend-run/stipend/services/memory/internal/words"
)

const (
	// BM25's usual constants.
	k1, b = 1.2, 0.75
	// MostHits is how deep each of the two rankings goes.
	MostHits = 100
	// fusion is the constant of reciprocal rank fusion.
	fusion = 60
	// scanShare is the fewest vectors that are worth a goroutine.
	scanShare = 8192
)

// Query is one search.
type Query struct {
	Scope Scope
	Kinds Kinds
	Text  string
	// Vector is nil for a search by words alone.
	Vector    vector.Vector
	Space     string
	MinCosine float64
	Limit     int
	Now       time.Time
}

// place is a chunk.
type place struct {
	entry *entry
	chunk int
}

type ranked struct {
	place
	score float64
}

// compare puts the higher score first, and of equals the newer.
func compare(a, b ranked) int {
	return cmp.Or(cmp.Compare(b.score, a.score), cmp.Compare(b.entry.order, a.entry.order), a.chunk-b.chunk)
}

// ranking keeps the best MostHits of what it is offered.
type ranking struct {
	best  []ranked
	floor float64
}

func (r *ranking) offer(s *shard, slot int, score float64) {
	if score < r.floor {
		return
	}
	e := s.slots[slot].entry
	if r.best = append(r.best, ranked{place{e, slot - e.first}, score}); len(r.best) >= 4*MostHits {
		r.floor = r.sorted()[MostHits-1].score
	}
}

func (r *ranking) sorted() []ranked {
	slices.SortFunc(r.best, compare)
	r.best = r.best[:min(len(r.best), MostHits)]
	return r.best
}

// searched is a shard with the length of each chunk that the query may find, and zero for the others.
type searched struct {
	*shard
	lengths []int32
}

// Search ranks the current chunks by BM25 and by exact cosine, and fuses the two by their ranks.
func (x *Index) Search(q Query) []*pb.SearchMemoryResponse_Hit {
	terms := slices.Compact(slices.Sorted(new(words.Splitter).Terms(q.Text)))
	x.mu.RLock()
	defer x.mu.RUnlock()
	var wanted [256]bool
	for kind := range pb.MemoryKind_name {
		wanted[kind] = q.Kinds.has(pb.MemoryKind(kind))
	}
	var shards []searched
	for _, s := range x.visible(q.Scope, q.Kinds) {
		lengths := make([]int32, len(s.slots))
		for i := range s.slots {
			if slot := &s.slots[i]; slot.entry != nil && wanted[slot.kind] && (!slot.timed || slot.entry.status(q.Now) == pb.MemoryStatus_MEMORY_STATUS_CURRENT) {
				lengths[i] = max(slot.length, 1)
			}
		}
		shards = append(shards, searched{s, lengths})
	}

	fused, hits := map[place]float64{}, map[place]*pb.SearchMemoryResponse_Hit{}
	for rank, r := range byWords(shards, terms) {
		fused[r.place], hits[r.place] = 1/float64(fusion+rank+1), &pb.SearchMemoryResponse_Hit{Bm25: r.score}
	}
	if space := x.spaces[q.Space]; q.Vector != nil && space != 0 {
		for rank, r := range byMeaning(shards, q, space) {
			fused[r.place] += 1 / float64(fusion+rank+1)
			hits[r.place] = &pb.SearchMemoryResponse_Hit{Bm25: hits[r.place].GetBm25(), Cosine: r.score}
		}
	}
	var all ranking
	for at, score := range fused {
		all.best = append(all.best, ranked{at, score})
	}
	var found []*pb.SearchMemoryResponse_Hit
	for _, r := range all.sorted()[:min(q.Limit, len(all.best))] {
		hits[r.place].Record = r.entry.record(r.chunk, q.Now)
		found = append(found, hits[r.place])
	}
	return found
}

// byWords takes its statistics from just the chunks that the query may find.
func byWords(shards []searched, terms []string) []ranked {
	var chunks, length float64
	having := make([]float64, len(terms))
	for _, s := range shards {
		for _, n := range s.lengths {
			chunks, length = chunks+float64(min(n, 1)), length+float64(n)
		}
		for i, term := range terms {
			n := int32(0)
			for _, p := range s.list(term) {
				n += min(s.lengths[p.slot], 1)
			}
			having[i] += float64(n)
		}
	}
	var r ranking
	perWord := float32(k1 * b * chunks / max(length, 1))
	for _, s := range shards {
		scores := make([]float32, len(s.slots))
		for i, term := range terms {
			weight := float32((k1 + 1) * math.Log(1+(chunks-having[i]+0.5)/(having[i]+0.5)))
			for _, p := range s.list(term) {
				scores[p.slot] += weight * float32(p.count) / (float32(p.count) + k1*(1-b) + perWord*float32(s.lengths[p.slot]))
			}
		}
		for i, score := range slices.Backward(scores) { // the newer win ties, so most later ones fall at once
			if score > 0 && s.lengths[i] > 0 {
				r.offer(s.shard, i, float64(score))
			}
		}
	}
	return r.sorted()
}

func (s *shard) list(term string) []posting {
	if list := s.postings[term]; list != nil {
		return *list
	}
	return nil
}

// byMeaning scans every vector, on all cores if there are many.
func byMeaning(shards []searched, q Query, space uint16) []ranked {
	total := 0
	for _, s := range shards {
		total += len(s.slots)
	}
	parts := make([]ranking, min(runtime.GOMAXPROCS(0), 1+total/scanShare))
	var scans sync.WaitGroup
	for n := range parts {
		scans.Go(func() {
			r := ranking{floor: max(q.MinCosine, math.SmallestNonzeroFloat32)}
			for _, s := range shards {
				for i := len(s.slots) * n / len(parts); i < len(s.slots)*(n+1)/len(parts); i++ {
					if slot := &s.slots[i]; s.lengths[i] > 0 && slot.space == space {
						r.offer(s.shard, i, float64(q.Vector.Cosine(slot.vector)))
					}
				}
			}
			parts[n] = r
		})
	}
	scans.Wait()
	var all ranking
	for _, part := range parts {
		all.best = append(all.best, part.best...)
	}
	return all.sorted()
}
