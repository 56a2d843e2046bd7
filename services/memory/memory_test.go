package memory_test

import (
	"context"
	"log/slog"
	"slices"
	"testing"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connectinprocess"

	"github.com/stipend-run/stipend/pkg/auth"
	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/gen/stipend/v1/stipendv1connect"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/rpc"
	"github.com/stipend-run/stipend/services/memory"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestAnyReplicaReadsAndTheNextOwnerFinishesErasing(t *testing.T) {
	ctx, log := auth.With(t.Context(), auth.Admin), slog.New(slog.DiscardHandler)
	embedded := must(journal.Embed(t.TempDir(), log))
	t.Cleanup(embedded.Close)
	j, live := must(journal.Open(ctx, embedded.Conn, log)), new(config.Live)
	live.Store(must(config.Load("", func(string) string { return "" })))
	replica := func() (take func(), _ stipendv1connect.MemoryServiceClient) {
		m, server := must(memory.Open(ctx, memory.Options{Journal: j, Config: live, Log: log})), connect.NewServer(rpc.Errors(log))
		m.RegisterPublic(server)
		go func() { _ = m.Project(ctx) }()
		return func() {
			lane := must(m.Duties()[0].Take(ctx, journal.Memory.Lane(0)))
			t.Cleanup(func() { lane.Close(context.Background()) })
		}, stipendv1connect.NewMemoryServiceClient(connect.NewClient(connectinprocess.New(server)))
	}
	note := func(text string) *pb.RememberRequest {
		return &pb.RememberRequest{Text: text, Kind: pb.MemoryKind_MEMORY_KIND_WORKING}
	}
	takeFirst, first := replica()
	takeSecond, second := replica()
	takeFirst()
	kept := must(first.Remember(ctx, note("stays"))).GetRecord().GetId()
	doomed := must(first.Remember(ctx, note("goes"))).GetRecord().GetId()
	if listed := must(second.ListMemory(ctx, new(pb.ListMemoryRequest))); len(listed.GetRecords()) != 2 {
		t.Errorf("a replica without the lane reads %v", listed)
	}
	if _, err := second.Remember(ctx, note("x")); connect.CodeOf(err) != connect.CodeUnavailable {
		t.Errorf("a replica without the lane wrote: %v", err)
	}

	// An owner dies after it has committed a forgetting, and after it has stored the content of a write that it never commits.
	contents, dying := must(j.Erasables(ctx)), must(j.Own(ctx, journal.Memory.Lane(0), memory.NewMachine()))
	must(contents.Put(ctx, "m-orphan", []byte("never committed")))
	must(0, dying.Commit(ctx, func(tx *journal.Tx) error {
		tx.Emit(&pb.Event{Kind: &pb.Event_MemoryForgotten{MemoryForgotten: &pb.MemoryForgotten{Ids: []string{doomed}}}})
		return nil
	}))
	dying.Close(ctx)
	takeSecond()
	must(second.Forget(ctx, &pb.ForgetRequest{Target: &pb.ForgetRequest_Id{Id: doomed}}))
	if owners := must(contents.Owners(ctx)); !slices.Equal(owners, []string{kept}) {
		t.Errorf("%v have content, and only %s should", owners, kept)
	}
	if _, err := first.Forget(ctx, &pb.ForgetRequest{Target: &pb.ForgetRequest_Id{Id: kept}}); err == nil {
		t.Error("a former owner forgot a record")
	}
	if listed := must(first.ListMemory(ctx, new(pb.ListMemoryRequest))).GetRecords(); len(listed) != 1 || listed[0].GetText() != "stays" {
		t.Errorf("a former owner reads %v", listed)
	}
}
