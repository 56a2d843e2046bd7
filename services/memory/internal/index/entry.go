package index

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/principal"
)

// Scope is whose a record is, or who reads.
type Scope struct {
	Principal  principal.Path
	Agent, Run string
}

// ScopeOf takes a scope that has been checked.
func ScopeOf(s *pb.MemoryScope) Scope {
	return Scope{principal.Path(s.GetPrincipal()), s.GetAgent(), s.GetRun()}
}

// Proto is the API's form.
func (s Scope) Proto() *pb.MemoryScope {
	return &pb.MemoryScope{Principal: string(s.Principal), Agent: s.Agent, Run: s.Run}
}

// Covers reports whether other is s or narrower, so that a reader in other sees the records of s.
func (s Scope) Covers(other Scope) bool {
	return s.Principal.Covers(other.Principal) && (s.Agent == "" || s.Agent == other.Agent) && (s.Run == "" || s.Run == other.Run)
}

// Kinds are the kinds that a read wants. None means all but policy and audit.
type Kinds []pb.MemoryKind

func (k Kinds) has(kind pb.MemoryKind) bool {
	if len(k) == 0 {
		return kind != pb.MemoryKind_MEMORY_KIND_POLICY && kind != pb.MemoryKind_MEMORY_KIND_AUDIT
	}
	return slices.Contains(k, kind)
}

// entry is a record, or one version of a document.
type entry struct {
	stored  *pb.MemoryStored
	content *pb.MemoryContent
	created *timestamppb.Timestamp
	// order is the entry's place among all that were ever added.
	order          uint64
	previous, next *entry
	shard          *shard
	// first is its first chunk's slot in the shard, until it is retired.
	first   int
	retired bool
}

// Identity is what makes two writes to a scope the same record: a document's URI, or all of anything else.
func Identity(kind pb.MemoryKind, content *pb.MemoryContent) string {
	if kind == pb.MemoryKind_MEMORY_KIND_DOCUMENT {
		return DocumentIdentity(content.GetSources()[0].GetUri())
	}
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(content) // what cannot be marshalled cannot be stored either
	return fmt.Sprintf("%d %s", kind, sha256.Sum256(data))
}

// DocumentIdentity is [Identity] for a document.
func DocumentIdentity(uri string) string { return "uri " + uri }

// Text is what is matched and embedded of a chunk.
func Text(chunk *pb.MemoryContent_Chunk) string {
	if chunk.GetHeading() == "" {
		return chunk.GetText()
	}
	return chunk.GetHeading() + "\n\n" + chunk.GetText()
}

func (e *entry) status(now time.Time) pb.MemoryStatus {
	switch from, until := e.content.GetValidFrom(), e.content.GetValidUntil(); {
	case e.next != nil:
		return pb.MemoryStatus_MEMORY_STATUS_SUPERSEDED
	case until != nil && !now.Before(until.AsTime()):
		return pb.MemoryStatus_MEMORY_STATUS_EXPIRED
	case from != nil && now.Before(from.AsTime()):
		return pb.MemoryStatus_MEMORY_STATUS_SCHEDULED
	}
	return pb.MemoryStatus_MEMORY_STATUS_CURRENT
}

func (e *entry) record(chunk int, now time.Time) *pb.MemoryRecord {
	s, c := e.stored, e.content
	r := &pb.MemoryRecord{
		Id: s.GetId(), Kind: s.GetKind(), Scope: s.GetScope(), Text: c.GetChunks()[chunk].GetText(), Sources: c.GetSources(), Writer: s.GetWriter(), Created: e.created,
		ValidFrom: c.GetValidFrom(), ValidUntil: c.GetValidUntil(), Confidence: c.Confidence, Status: e.status(now), Supersedes: s.GetSupersedes(), Version: s.GetVersion(),
	}
	if e.next != nil {
		r.SupersededBy = e.next.stored.GetId()
	}
	if s.GetKind() == pb.MemoryKind_MEMORY_KIND_DOCUMENT {
		r.Id, r.Heading, r.Chunk, r.Chunks = fmt.Sprint(r.GetId(), ".", chunk+1), c.GetChunks()[chunk].GetHeading(), int32(chunk+1), int32(len(c.GetChunks()))
	}
	return r
}
