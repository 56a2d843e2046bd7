package index

import (
	"slices"
	"strings"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/vector"
	"github.com/stipend-run/stipend/services/memory/internal/words"
)

// shard holds exactly one scope. A search opens only the shards that its scope sees,
// so another scope's text can neither be found nor sway a score.
type shard struct {
	scope Scope
	// entries are in the order of their adding, and newest has those that are not superseded, by their identity.
	entries []*entry
	newest  map[string]*entry

	slots    []slot
	postings map[string]*[]posting
	dead     int
}

// slot is one chunk. That of a retired entry is zero.
type slot struct {
	entry  *entry
	vector vector.Vector
	length int32
	// space numbers the vector's space.
	space uint16
	kind  uint8
	// timed says that the entry has a window of validity.
	timed bool
}

type posting struct{ slot, count uint32 }

// counted is a chunk's terms.
type counted struct {
	terms  map[string]uint32
	length int32
}

func count(splitter *words.Splitter, content *pb.MemoryContent) []counted {
	chunks := make([]counted, len(content.GetChunks()))
	for i, chunk := range content.GetChunks() {
		c := counted{terms: make(map[string]uint32, len(chunk.GetText())/8)}
		for term := range splitter.Terms(Text(chunk)) {
			c.terms[term]++
			c.length++
		}
		chunks[i] = c
	}
	return chunks
}

// add appends to the postings, and touches nothing that is there.
func (s *shard) add(e *entry, chunks []counted) {
	e.shard, e.first = s, len(s.slots)
	s.entries = append(s.entries, e)
	timed := e.content.GetValidFrom() != nil || e.content.GetValidUntil() != nil
	for _, chunk := range chunks {
		for term, n := range chunk.terms {
			list := s.postings[term]
			if list == nil {
				list = new([]posting)
				s.postings[strings.Clone(term)] = list
			}
			*list = append(*list, posting{uint32(len(s.slots)), n})
		}
		s.slots = append(s.slots, slot{entry: e, length: chunk.length, kind: uint8(e.stored.GetKind()), timed: timed})
	}
}

func (e *entry) slots() []slot { return e.shard.slots[e.first:][:len(e.content.GetChunks())] }

// retire takes an entry out of search.
func (s *shard) retire(e *entry) {
	if e.retired {
		return
	}
	clear(e.slots())
	e.retired, s.dead = true, s.dead+len(e.content.GetChunks())
	delete(s.newest, Identity(e.stored.GetKind(), e.content))
	if s.dead > len(s.slots)/2 {
		s.sweep()
	}
}

// sweep drops the dead slots, once they are the majority, so its cost is a constant share of what retired them.
func (s *shard) sweep() {
	moved, kept := make([]uint32, len(s.slots)), make([]slot, 0, len(s.slots)-s.dead)
	for i, slot := range s.slots {
		if moved[i] = uint32(len(kept)); slot.entry != nil {
			if i == 0 || s.slots[i-1].entry != slot.entry {
				slot.entry.first = len(kept)
			}
			kept = append(kept, slot)
		}
	}
	for term, list := range s.postings {
		if *list = slices.DeleteFunc(*list, func(p posting) bool { return s.slots[p.slot].entry == nil }); len(*list) == 0 {
			delete(s.postings, term)
		}
		for i, p := range *list {
			(*list)[i].slot = moved[p.slot]
		}
	}
	s.slots, s.dead = kept, 0
}
