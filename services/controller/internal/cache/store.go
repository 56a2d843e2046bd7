// Package cache keeps answers in RAM, and finds one for a request that is the same or nearly so.
//
// Two requests are nearly the same if they differ only in their question, the
// questions' vectors are close, and the [Guard] finds no difference in meaning.
// It knows nothing of money, and writes no file.
package cache

import (
	"cmp"
	"crypto/sha256"
	"slices"
	"sync"
	"time"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/vector"
)

const (
	// entryBytes is about what an entry takes besides its content.
	entryBytes = 512
	// mostCandidates is how many of the nearest questions the guard looks at.
	mostCandidates = 8
)

// Key identifies a request.
type Key struct {
	// Context is a digest of all but the question: who asks, which model, and the rest of the request.
	Context  [sha256.Size]byte
	Question string
}

// Entry is an answer. It never changes once it is stored.
type Entry struct {
	Key
	// Vector is the question's, if it was embedded.
	Vector vector.Vector
	// A run's own call has a Result, and another program's the bytes of its reply.
	Result      *pb.Result
	Body        []byte
	ContentType string
	Model       string
	Cost        money.Amount
	Stored      time.Time

	size int
}

// Store is safe for concurrent use. Its zero value is empty.
type Store struct {
	mu    sync.RWMutex
	exact map[Key]*Entry
	// queue has every entry, and near those with a vector by their context, oldest first.
	queue []*Entry
	near  map[[sha256.Size]byte][]*Entry
	size  int
}

// Put adds an entry, and drops those that are older than since or no longer fit.
func (s *Store) Put(e *Entry, since time.Time, maxBytes int) {
	e.size = entryBytes + len(e.Question) + 4*len(e.Vector) + cap(e.Body) + len(e.Result.GetText()) + len(e.Result.GetReasoning())
	for _, call := range e.Result.GetToolCalls() {
		e.size += len(call.GetArguments())
	}
	if e.size > maxBytes/4 { // one answer may not empty the cache
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.exact == nil {
		s.exact, s.near = map[Key]*Entry{}, map[[sha256.Size]byte][]*Entry{}
	}
	s.exact[e.Key], s.queue, s.size = e, append(s.queue, e), s.size+e.size
	if e.Vector != nil {
		s.near[e.Context] = append(s.near[e.Context], e)
	}
	for len(s.queue) > 0 && (s.size > maxBytes || s.queue[0].Stored.Before(since)) {
		old := s.queue[0]
		s.queue[0], s.queue, s.size = nil, s.queue[1:], s.size-old.size
		if s.exact[old.Key] == old {
			delete(s.exact, old.Key)
		}
		if list := s.near[old.Context]; old.Vector != nil && len(list) == 1 {
			delete(s.near, old.Context)
		} else if old.Vector != nil {
			list[0], s.near[old.Context] = nil, list[1:]
		}
	}
}

// Exact returns the answer to the same request, if it is no older than since.
func (s *Store) Exact(key Key, since time.Time) *Entry {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if e := s.exact[key]; e != nil && !e.Stored.Before(since) {
		return e
	}
	return nil
}

// Match is an earlier question that is close to a new one.
type Match struct {
	*Entry
	Cosine float64
	// Objection is what the guard found, or "".
	Objection Objection
}

// Near returns the closest question of the same context that has some cosine and no objection but
// one that is tolerated. Failing that, it returns the closest of that cosine, or else no entry.
func (s *Store) Near(key Key, v vector.Vector, least float64, since time.Time, tolerated Objection) Match {
	var matches []Match
	s.mu.RLock()
	for _, e := range slices.Backward(s.near[key.Context]) {
		if e.Stored.Before(since) {
			break
		} else if cosine := float64(v.Cosine(e.Vector)); cosine >= least && cosine > 0 {
			matches = append(matches, Match{Entry: e, Cosine: cosine})
		}
	}
	s.mu.RUnlock()
	slices.SortStableFunc(matches, func(a, b Match) int { return cmp.Compare(b.Cosine, a.Cosine) })
	for i := range min(len(matches), mostCandidates) {
		m := &matches[i]
		if m.Objection = Guard(key.Question, m.Question); m.Objection == "" || m.Objection == tolerated {
			return Match{Entry: m.Entry, Cosine: m.Cosine}
		}
	}
	return append(matches, Match{})[0]
}
