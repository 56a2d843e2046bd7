package index

import (
	"cmp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/vector"
)

// Get returns a record, a chunk or a whole document with its history, or nil. The caller checks its scope.
func (x *Index) Get(id string, now time.Time) *pb.GetMemoryResponse {
	x.mu.RLock()
	defer x.mu.RUnlock()
	entryID, number, isChunk := strings.Cut(id, ".")
	e := x.entries[entryID]
	if e == nil || e.content == nil {
		return nil
	}
	from, to := 0, len(e.content.GetChunks())
	if isChunk {
		n, err := strconv.Atoi(number)
		if err != nil || n < 1 || n > to {
			return nil
		}
		from, to = n-1, n
	}
	got := new(pb.GetMemoryResponse)
	for i := from; i < to; i++ {
		got.Records = append(got.Records, e.record(i, now))
	}
	for e.previous != nil {
		e = e.previous
	}
	for ; e != nil; e = e.next {
		if e.content != nil {
			got.History = append(got.History, e.record(0, now))
		}
	}
	return got
}

// Listing asks for a page of records.
type Listing struct {
	Scope          Scope
	Kinds          Kinds
	Below, History bool
	// Before is zero for the first page.
	Before uint64
	Size   int
	Now    time.Time
}

// List returns a page, newest first, and the next one's Before, or zero.
func (x *Index) List(l Listing) (records []*pb.MemoryRecord, next uint64) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	shards := x.visible(l.Scope, l.Kinds)
	if l.Below {
		shards = x.below(l.Scope, l.Kinds)
	}
	var found []*entry
	for _, s := range shards {
		end, taken := sort.Search(len(s.entries), func(i int) bool { return l.Before != 0 && s.entries[i].order >= l.Before }), 0
		for _, e := range slices.Backward(s.entries[:end]) {
			if l.Kinds.has(e.stored.GetKind()) && (l.History || e.status(l.Now) == pb.MemoryStatus_MEMORY_STATUS_CURRENT) {
				if found, taken = append(found, e), taken+1; taken > l.Size {
					break
				}
			}
		}
	}
	slices.SortFunc(found, func(a, b *entry) int { return cmp.Compare(b.order, a.order) })
	if len(found) > l.Size {
		found, next = found[:l.Size], found[l.Size-1].order
	}
	for _, e := range found {
		records = append(records, e.record(0, l.Now))
	}
	return records, next
}

// Version is an entry as a writer needs it. Nothing in it may be changed.
type Version struct {
	Stored  *pb.MemoryStored
	Content *pb.MemoryContent
	// Vectors has one for each chunk, nil where the chunk has none in the space that was asked for.
	Vectors []vector.Vector
}

func (x *Index) version(e *entry, space string) *Version {
	v := &Version{Stored: e.stored, Content: e.content, Vectors: make([]vector.Vector, len(e.content.GetChunks()))}
	for i, slot := range e.slots() {
		if slot.space == x.spaces[space] {
			v.Vectors[i] = slot.vector
		}
	}
	return v
}

// Newest returns a scope's entry of some [Identity] that is not superseded, or nil.
func (x *Index) Newest(scope Scope, identity, space string) *Version {
	x.mu.RLock()
	defer x.mu.RUnlock()
	if s := x.shards[scope]; s != nil && s.newest[identity] != nil {
		return x.version(s.newest[identity], space)
	}
	return nil
}

// Unembedded returns the entries in or below a scope that lack a vector in a space, and may yet be searched.
func (x *Index) Unembedded(scope Scope, space string, now time.Time) (versions []*Version) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	for _, s := range x.below(scope, nil) {
		for _, e := range s.entries {
			if !e.retired && e.status(now) != pb.MemoryStatus_MEMORY_STATUS_EXPIRED &&
				slices.ContainsFunc(e.slots(), func(s slot) bool { return s.vector == nil || s.space != x.spaces[space] }) {
				versions = append(versions, x.version(e, space))
			}
		}
	}
	return versions
}

// HasVectors reports whether a reader sees any vector of a space, so that a query's is worth buying.
func (x *Index) HasVectors(reader Scope, space string) bool {
	x.mu.RLock()
	defer x.mu.RUnlock()
	number := x.spaces[space]
	return number != 0 && slices.ContainsFunc(x.visible(reader, nil), func(s *shard) bool {
		return slices.ContainsFunc(s.slots, func(s slot) bool { return s.space == number })
	})
}
