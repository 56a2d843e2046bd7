// Package index is the projection of the memory lane that reads come from.
//
// It is held in RAM alone, so that forgetting has no file to clean here. A
// write appends to it, and rebuilds nothing. One goroutine changes an [Index],
// and any number read it.
package index

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stipend-run/stipend/pkg/enum"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/vector"
	"github.com/stipend-run/stipend/services/memory/internal/words"
)

// Index has every tenant's records.
type Index struct {
	splitter words.Splitter // the writer's alone

	mu      sync.RWMutex
	entries map[string]*entry
	// shards has the records, and audits the audit records, so that a long trail slows no search for others.
	shards, audits map[Scope]*shard
	// spaces numbers the vectors' spaces from 1.
	spaces map[string]uint16
	added  uint64
}

// New returns an empty index.
func New() *Index {
	return &Index{entries: map[string]*entry{}, shards: map[Scope]*shard{}, audits: map[Scope]*shard{}, spaces: map[string]uint16{}}
}

// Store adds an entry. Content is nil if it has been erased, which a later event will explain.
func (x *Index) Store(at *timestamppb.Timestamp, stored *pb.MemoryStored, content *pb.MemoryContent) {
	chunks := count(&x.splitter, content)
	x.mu.Lock()
	defer x.mu.Unlock()
	x.added++
	e := &entry{stored: stored, content: content, created: at, order: x.added, previous: x.entries[stored.GetSupersedes()], retired: content == nil}
	x.entries[stored.GetId()] = e
	action := "wrote"
	if stored.GetSupersedes() != "" {
		action = "superseded " + stored.GetSupersedes() + " with"
	}
	if old := e.previous; old != nil {
		old.next = e
		old.shard.retire(old)
	}
	if content != nil {
		shardOf(x.shards, stored).add(e, chunks)
		e.shard.newest[Identity(stored.GetKind(), content)] = e
	}
	x.audit(at, stored.GetWriter(), action, stored)
}

func shardOf(shards map[Scope]*shard, stored *pb.MemoryStored) *shard {
	scope := ScopeOf(stored.GetScope())
	if shards[scope] == nil {
		shards[scope] = &shard{scope: scope, newest: map[string]*entry{}, postings: map[string]*[]posting{}}
	}
	return shards[scope]
}

// audit records what somebody did to an entry, in its scope.
func (x *Index) audit(at *timestamppb.Timestamp, by, action string, target *pb.MemoryStored) {
	x.added++
	verb, _, _ := strings.Cut(action, " ")
	e := &entry{
		stored:  &pb.MemoryStored{Id: target.GetId() + "-" + verb, Scope: target.GetScope(), Kind: pb.MemoryKind_MEMORY_KIND_AUDIT, Writer: by, Version: 1},
		content: &pb.MemoryContent{Chunks: []*pb.MemoryContent_Chunk{{Text: fmt.Sprintf("%s %s %s %s", by, action, enum.Word(target.GetKind()), target.GetId())}}},
		created: at, order: x.added,
	}
	x.entries[e.stored.GetId()] = e
	shardOf(x.audits, target).add(e, count(&x.splitter, e.content))
}

// Embed gives some of an entry's chunks their vectors.
func (x *Index) Embed(id string, vectors *pb.MemoryVectors) {
	x.mu.Lock()
	defer x.mu.Unlock()
	e := x.entries[id]
	if e == nil || e.retired {
		return
	}
	if x.spaces[vectors.GetSpace()] == 0 {
		x.spaces[vectors.GetSpace()] = uint16(len(x.spaces) + 1)
	}
	slots := e.slots()
	for _, i := range slices.Sorted(maps.Keys(vectors.GetVectors())) { // in order, so that a scan reads memory in order
		slots[i].vector, slots[i].space = vector.FromBytes(vectors.GetVectors()[i]), x.spaces[vectors.GetSpace()]
	}
}

// Forget removes entries, which are whole histories.
func (x *Index) Forget(at *timestamppb.Timestamp, forgotten *pb.MemoryForgotten) {
	x.mu.Lock()
	defer x.mu.Unlock()
	touched := map[*shard]bool{}
	for _, id := range forgotten.GetIds() {
		e := x.entries[id]
		if delete(x.entries, id); e.shard != nil {
			e.shard.retire(e)
			touched[e.shard] = true
		}
		e.content = nil
		x.audit(at, forgotten.GetBy(), "forgot", e.stored)
	}
	for s := range touched {
		if s.entries = slices.DeleteFunc(s.entries, func(e *entry) bool { return e.content == nil }); len(s.entries) == 0 {
			delete(x.shards, s.scope)
		}
	}
}

// sets returns the maps of shards that can hold some kinds.
func (x *Index) sets(kinds Kinds) []map[Scope]*shard {
	if kinds.has(pb.MemoryKind_MEMORY_KIND_AUDIT) {
		return []map[Scope]*shard{x.shards, x.audits}
	}
	return []map[Scope]*shard{x.shards}
}

// visible returns the shards that a reader sees: twelve at most, and their audits.
func (x *Index) visible(reader Scope, kinds Kinds) (shards []*shard) {
	levels := strings.Split(string(reader.Principal), "/")
	for _, set := range x.sets(kinds) {
		for depth := range levels {
			for _, agent := range slices.Compact([]string{"", reader.Agent}) {
				for _, run := range slices.Compact([]string{"", reader.Run}) {
					if s := set[Scope{principal.Path(strings.Join(levels[:depth+1], "/")), agent, run}]; s != nil {
						shards = append(shards, s)
					}
				}
			}
		}
	}
	return shards
}

// below returns the shards of a scope and of every narrower one.
func (x *Index) below(scope Scope, kinds Kinds) (shards []*shard) {
	for _, set := range x.sets(kinds) {
		for _, s := range set {
			if scope.Covers(s.scope) {
				shards = append(shards, s)
			}
		}
	}
	return shards
}
