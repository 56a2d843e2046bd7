package memory

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"
	"time"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/rpc"
	"github.com/stipend-run/stipend/pkg/vector"
	"github.com/stipend-run/stipend/services/memory/internal/document"
	"github.com/stipend-run/stipend/services/memory/internal/index"
)

// actor is who makes a request that has been let in.
type actor struct {
	// id is a key's or a run's.
	id    string
	scope index.Scope
	// payer is nil for one who may not spend.
	payer *pb.Payer
	admin bool
}

// job has all of a request's embeddings share one run and its ceiling.
func (a actor) job(budget string) actor {
	a.payer = &pb.Payer{Principal: a.payer.GetPrincipal(), JobKey: "memory-" + rand.Text(), Budget: budget}
	return a
}

// written is what a write left.
type written struct {
	stored    *pb.MemoryStored
	unchanged bool
	embedding *pb.Embedding
}

// write stores content unless the scope has it already, and then buys the vectors that it lacks.
// So a write that a budget or a crash cut short is completed by repeating it.
func (w *writer) write(ctx context.Context, by actor, stored *pb.MemoryStored, content *pb.MemoryContent) (written, error) {
	identity, purchase := index.Identity(stored.GetKind(), content), w.purchase(by.payer)
	release, err := w.claim(ctx, by.scope, identity)
	if err != nil {
		return written{}, err
	}
	defer release()
	if err := w.sync(ctx); err != nil {
		return written{}, err
	}

	version := w.index.Newest(by.scope, identity, purchase.Space())
	unchanged := version != nil && proto.Equal(version.Content, content)
	if id := stored.GetSupersedes(); unchanged && id != "" && id != version.Stored.GetSupersedes() && id != version.Stored.GetId() {
		return written{}, connect.Errorf(connect.CodeAlreadyExists, "record %s says the same already: forget one of the two", version.Stored.GetId())
	}
	if !unchanged {
		if version != nil {
			stored.Supersedes = version.Stored.GetId()
			purchase.reuse(version)
		}
		stored.Scope, stored.Writer = by.scope.Proto(), by.id
		if err := w.store(ctx, stored, content); err != nil {
			return written{}, err
		}
		version = &index.Version{Stored: stored, Content: content, Vectors: make([]vector.Vector, len(content.GetChunks()))}
	}
	_, err = w.embed(ctx, purchase, version)
	return written{version.Stored, unchanged, purchase.report()}, err
}

func (m *Memory) remember(ctx context.Context, by actor, req *pb.RememberRequest) (*pb.RememberResponse, error) {
	kind := cmp.Or(req.GetKind(), pb.MemoryKind_MEMORY_KIND_FACT)
	if err := checkRecord(req, kind, by.admin); err != nil {
		return nil, err
	}
	w, err := m.owner(ctx)
	if err != nil {
		return nil, err
	}
	done, err := w.write(ctx, by, &pb.MemoryStored{Kind: kind, Supersedes: req.GetSupersedes()}, &pb.MemoryContent{
		Chunks: []*document.Chunk{{Text: strings.TrimSpace(req.GetText())}}, Sources: req.GetSources(),
		ValidFrom: req.GetValidFrom(), ValidUntil: req.GetValidUntil(), Confidence: req.Confidence,
	})
	if err == nil {
		err = m.sync(ctx)
	}
	if err != nil {
		return nil, err
	}
	got := m.index.Get(done.stored.GetId(), time.Now())
	if got == nil {
		return nil, connect.NewError(connect.CodeAborted, "the record was forgotten as it was written")
	}
	return &pb.RememberResponse{Record: got.GetRecords()[0], Unchanged: done.unchanged, Embedding: done.embedding}, nil
}

func (m *Memory) indexDocument(ctx context.Context, by actor, req *pb.IndexDocumentRequest) (*pb.IndexDocumentResponse, error) {
	source := &pb.MemorySource{Uri: req.GetUri(), Author: req.GetAuthor()}
	if err := checkSource(source); err != nil {
		return nil, err
	} else if pb.DocumentFormat_name[int32(req.GetFormat())] == "" {
		return nil, rpc.Invalid("format is not text, Markdown, HTML or PDF")
	}
	w, err := m.owner(ctx)
	if err != nil {
		return nil, err
	}
	data := req.GetData()
	if data == nil {
		data = []byte(req.GetText())
	}
	chunks, err := document.Split(ctx, data, cmp.Or(req.GetFormat(), document.FormatOf(req.GetUri(), data)), m.Config.Load().Memory.ChunkWords)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), rpc.Invalid("%.200s: %v", req.GetUri(), err))
	}
	done, err := w.write(ctx, by, &pb.MemoryStored{Kind: pb.MemoryKind_MEMORY_KIND_DOCUMENT}, &pb.MemoryContent{Chunks: chunks, Sources: []*pb.MemorySource{source}})
	if err != nil {
		return nil, err
	}
	return &pb.IndexDocumentResponse{
		Id: done.stored.GetId(), Version: done.stored.GetVersion(), Chunks: int32(len(chunks)), Unchanged: done.unchanged, Embedding: done.embedding,
	}, nil
}
