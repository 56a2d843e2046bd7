package server_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
)

var (
	embedding = files{"memory.yaml": "embedder: {model: small, batch: 2}\nchunk_words: 20"}
	aSource   = []*pb.MemorySource{{Uri: "ticket:1"}}
)

func scopeOf(principal string) *pb.MemoryScope { return &pb.MemoryScope{Principal: principal} }

func (e *env) remember(c *client.Client, req *pb.RememberRequest) *pb.MemoryRecord {
	e.t.Helper()
	req.Sources = aSource
	kept, err := c.Memory.Remember(e.ctx, req)
	e.must(err)
	return kept.GetRecord()
}

func (e *env) index(uri, text, budget string) *pb.IndexDocumentResponse {
	e.t.Helper()
	indexed, err := e.Memory.IndexDocument(e.ctx, &pb.IndexDocumentRequest{Uri: uri, Content: &pb.IndexDocumentRequest_Text{Text: text}, Budget: budget})
	e.must(err)
	return indexed
}

// recall joins the texts that a search finds.
func (e *env) recall(query string, kinds ...pb.MemoryKind) string {
	e.t.Helper()
	found, err := e.Memory.SearchMemory(e.ctx, &pb.SearchMemoryRequest{Query: query, Kinds: kinds})
	e.must(err)
	var texts []string
	for _, hit := range found.GetHits() {
		texts = append(texts, hit.GetRecord().GetText())
	}
	return strings.Join(texts, " | ")
}

// spentInAll compares every run's ledger with the mock's bill.
func (e *env) spentInAll() {
	e.t.Helper()
	listed, err := e.Runs.ListRuns(e.ctx, &pb.ListRunsRequest{PageSize: 1000})
	e.must(err)
	var spent money.Amount
	for _, run := range listed.GetRuns() {
		spent += money.Of(run.GetLedger().GetSpent())
	}
	equal(e.t, "the ledgers against the provider's bill", spent, e.mock.Owed())
}

func sections(words ...string) (text string) {
	for _, word := range words {
		text += fmt.Sprintf("# On %s\n\nAll about %s.\n\n", word, word)
	}
	return text
}

func TestRecordsAreSupersededAndExpire(t *testing.T) {
	e := newEnv(t, testbed.Echo, nil)
	first := e.remember(e.Client, &pb.RememberRequest{Text: "Refunds take ten days."})
	equal(t, "a repeat", e.remember(e.Client, &pb.RememberRequest{Text: "Refunds take ten days.\n"}).GetId(), first.GetId())
	newer := &pb.RememberRequest{Text: "Refunds take five days.", Supersedes: first.GetId()}
	second := e.remember(e.Client, newer)
	equal(t, "a repeated supersession", e.remember(e.Client, newer).GetId(), second.GetId())
	e.remember(e.Client, &pb.RememberRequest{Text: "Refunds were free.", ValidUntil: timestamppb.New(time.Now().Add(-time.Hour))})
	e.remember(e.Client, &pb.RememberRequest{Text: "Refunds will end.", ValidFrom: timestamppb.New(time.Now().Add(time.Hour))})
	e.remember(e.Client, &pb.RememberRequest{Text: "No refund in cash.", Kind: pb.MemoryKind_MEMORY_KIND_POLICY})

	for range 2 {
		equal(t, "search", e.recall("REFUNDING"), "Refunds take five days.")
		equal(t, "policies", e.recall("refund", pb.MemoryKind_MEMORY_KIND_POLICY), "No refund in cash.")
		equal(t, "audit", e.recall("superseded", pb.MemoryKind_MEMORY_KIND_AUDIT), "admin superseded "+first.GetId()+" with fact "+second.GetId())
		got, err := e.Memory.GetMemory(e.ctx, &pb.GetMemoryRequest{Id: second.GetId()})
		e.must(err)
		old := got.GetHistory()[0]
		equal(t, "history", fmt.Sprint(len(got.GetHistory()), old.GetText(), word(old.GetStatus()), old.GetSupersededBy()), "2Refunds take ten days.superseded"+second.GetId())
		var statuses []string
		for request := (&pb.ListMemoryRequest{History: true, PageSize: 3}); ; {
			page, err := e.Memory.ListMemory(e.ctx, request)
			e.must(err)
			for _, r := range page.GetRecords() {
				statuses = append(statuses, word(r.GetStatus()))
			}
			if request.PageToken = page.GetNextPageToken(); request.GetPageToken() == "" {
				break
			}
		}
		equal(t, "listing", strings.Join(statuses, " "), "scheduled expired current superseded")
		e.restart()
	}
	equal(t, "calls without an embedder", len(e.mock.Bill()), 0)

	user := e.as("default")
	for cause, bad := range map[string]struct {
		*pb.RememberRequest
		code connect.Code
	}{
		"superseded already": {&pb.RememberRequest{Text: "x", Sources: aSource, Supersedes: first.GetId()}, connect.CodeFailedPrecondition},
		"another kind":       {&pb.RememberRequest{Text: "x", Kind: pb.MemoryKind_MEMORY_KIND_WORKING, Supersedes: second.GetId()}, connect.CodeFailedPrecondition},
		"no record":          {&pb.RememberRequest{Text: "x", Sources: aSource, Scope: scopeOf("default/web"), Supersedes: second.GetId()}, connect.CodeNotFound},
		"give a source":      {&pb.RememberRequest{Text: "x"}, connect.CodeInvalidArgument},
		"give a text":        {&pb.RememberRequest{Text: " \n", Sources: aSource}, connect.CodeInvalidArgument},
		"64 KiB":             {&pb.RememberRequest{Text: strings.Repeat("x", 70_000), Sources: aSource}, connect.CodeInvalidArgument},
		"from 0 to 1":        {&pb.RememberRequest{Text: "x", Sources: aSource, Confidence: new(1.5)}, connect.CodeInvalidArgument},
		"admin right":        {&pb.RememberRequest{Text: "x", Sources: aSource, Kind: pb.MemoryKind_MEMORY_KIND_POLICY}, connect.CodePermissionDenied},
		"only the server":    {&pb.RememberRequest{Text: "x", Kind: pb.MemoryKind_MEMORY_KIND_AUDIT}, connect.CodePermissionDenied},
		"cannot act for":     {&pb.RememberRequest{Text: "x", Sources: aSource, Scope: scopeOf("other")}, connect.CodePermissionDenied},
	} {
		_, err := user.Memory.Remember(e.ctx, bad.RememberRequest)
		refused(t, err, bad.code, cause)
	}
	_, err := user.Memory.Forget(e.ctx, &pb.ForgetRequest{Scope: scopeOf("default"), Target: &pb.ForgetRequest_Everything{Everything: true}})
	refused(t, err, connect.CodePermissionDenied, "is a policy")
	_, err = e.as("default/web").Memory.Forget(e.ctx, &pb.ForgetRequest{Target: &pb.ForgetRequest_Id{Id: second.GetId()}})
	refused(t, err, connect.CodePermissionDenied, "above this key")
	equal(t, "after the refusals", e.recall("refund"), "Refunds take five days.")
}

func TestNoVectorIsBoughtTwice(t *testing.T) {
	e := newEnv(t, testbed.Echo, embedding)
	text := sections("apples", "pears", "plums", "figs")
	poor := e.index("fruit.md", text, "0")
	equal(t, "without money", fmt.Sprint(poor.GetChunks(), poor.GetEmbedding().GetMissing(), poor.GetEmbedding().GetRefused()), "4 4 true")
	equal(t, "by words alone", e.recall("plum"), "All about plums.")

	var repeats sync.WaitGroup
	for range 4 {
		repeats.Go(func() {
			again := e.index("fruit.md", "\uFEFF"+strings.ReplaceAll(text, "\n", "\r\n"), "")
			equal(t, "the same again", fmt.Sprintln(again.GetId(), again.GetUnchanged(), again.GetEmbedding().GetMissing()), fmt.Sprintln(poor.GetId(), true, 0))
		})
	}
	repeats.Wait()
	equal(t, "calls for four chunks", len(e.mock.Bill()), 2)

	next := e.index("fruit.md", sections("apples", "pears", "quinces", "figs"), "")
	equal(t, "the next version buys one vector", fmt.Sprint(next.GetVersion(), len(e.mock.Bill())), "2 3")
	equal(t, "its cost", money.Of(next.GetEmbedding().GetCost()), testbed.Price(e.mock.Bill()[2:]))

	e.restart()
	done, err := e.Memory.EmbedMemory(e.ctx, new(pb.EmbedMemoryRequest))
	e.must(err)
	equal(t, "after a rebuild", fmt.Sprint(done.GetEmbedded(), len(e.mock.Bill())), "0 3")
	found, err := e.Memory.SearchMemory(e.ctx, &pb.SearchMemoryRequest{Query: "about figs.", Limit: 1})
	e.must(err)
	if hit := found.GetHits()[0]; hit.GetBm25() <= 0 || hit.GetCosine() <= 0 || hit.GetRecord().GetId() != next.GetId()+".4" || hit.GetRecord().GetHeading() != "On figs" {
		t.Errorf("a hybrid search found %v", hit)
	}
	found, err = e.as("default", pb.Right_RIGHT_READ).Memory.SearchMemory(e.ctx, &pb.SearchMemoryRequest{Query: "plums"})
	e.must(err)
	equal(t, "a reader buys nothing, and finds no old version", fmt.Sprint(len(found.GetHits()), found.GetEmbedding().GetMissing(), len(e.mock.Bill())), "0 1 4")

	e.must(files{"memory.yaml": "embedder: {model: medium}"}.Write(e.options.ConfigDir))
	e.must(e.server.Reload())
	done, err = e.Memory.EmbedMemory(e.ctx, new(pb.EmbedMemoryRequest))
	e.must(err)
	equal(t, "with another embedder", done.GetEmbedded(), 4)
	e.spentInAll()
}

func TestForgottenTextIsInNoFile(t *testing.T) {
	e := newEnv(t, testbed.Echo, files{"memory.yaml": "embedder: {model: small, batch: 2048}"})
	old := e.remember(e.Client, &pb.RememberRequest{Text: "The code is marzipan-1."})
	e.remember(e.Client, &pb.RememberRequest{Text: "The bystander stays."})
	e.remember(e.Client, &pb.RememberRequest{Text: "The code is marzipan-2.", Supersedes: old.GetId()})
	e.index("nougat.md", sections("nougat"), "")
	e.index("nougat.md", strings.Repeat("A long page on nougat, and then some more.\n\n", 20_000), "1") // in several pieces
	e.remember(e.Client, &pb.RememberRequest{Text: "Ann likes praline.", Scope: &pb.MemoryScope{Principal: "default/web/ann", Agent: "helper"}})
	e.restart()

	for secret, request := range map[string]*pb.ForgetRequest{
		"marzipan": {Target: &pb.ForgetRequest_Id{Id: old.GetId()}},
		"nougat":   {Target: &pb.ForgetRequest_Uri{Uri: "nougat.md"}},
		"praline":  {Scope: scopeOf("default/web"), Target: &pb.ForgetRequest_Everything{Everything: true}},
	} {
		e.recall(secret) // a query is not kept either
		if !e.stored(secret) {
			t.Fatalf("%s is in no file to begin with, so this test proves nothing", secret)
		}
		done, err := e.Memory.Forget(e.ctx, request)
		e.must(err)
		if e.stored(secret) || done.GetForgotten() == 0 || strings.Contains(e.recall(secret), secret) {
			t.Errorf("after forgetting %d versions, %s is still there", done.GetForgotten(), secret)
		}
		done, err = e.Memory.Forget(e.ctx, request)
		e.must(err)
		equal(t, "a repeat", done.GetForgotten(), 0)
	}
	e.restart()
	equal(t, "after a rebuild", e.recall("marzipan nougat praline bystander"), "The bystander stays.")
	equal(t, "files", e.stored("marzipan") || e.stored("nougat") || e.stored("praline"), false)
	contains(t, e.recall("forgot "+old.GetId(), pb.MemoryKind_MEMORY_KIND_AUDIT), "admin forgot fact "+old.GetId())
}

func TestATenantsMemoryHasALimit(t *testing.T) {
	e := newEnv(t, testbed.Echo, files{"memory.yaml": "max_megabytes: 1"})
	page := strings.Repeat("Some words of a page.\n\n", 30_000)
	e.index("a.txt", page, "")
	_, err := e.Memory.IndexDocument(e.ctx, &pb.IndexDocumentRequest{Uri: "b.txt", Content: &pb.IndexDocumentRequest_Text{Text: page + "liquorice"}})
	refused(t, err, connect.CodeResourceExhausted, "max_megabytes")
	_, err = e.Memory.Forget(e.ctx, &pb.ForgetRequest{Target: &pb.ForgetRequest_Uri{Uri: "a.txt"}})
	e.must(err)
	equal(t, "files with what was refused", e.stored("liquorice"), false)
	equal(t, "with room again", e.index("b.txt", page, "").GetVersion(), 1)
}

func TestMemoryOutlastsTheReplicaThatWrites(t *testing.T) {
	s := newSwarm(t, testbed.Echo, embedding)
	door, replicas := s.member("controller", "executor"), []*env{s.member("memory"), s.member("memory")}
	for i, at := range replicas { // one of them has to send the write on
		at.index(fmt.Sprint(i, ".md"), sections(fmt.Sprint("lichen", i)), "")
		contains(t, replicas[1-i].recall(fmt.Sprint("lichen", i)), fmt.Sprint("All about lichen", i))
	}
	replicas[0].server.Stop()
	run := door.run(&pb.StartRunRequest{Graph: graphOf(memoryNode("keep", "remember", "ferns", nil), memoryNode("ask", "recall", "ferns lichen0", nil, "keep"))})
	contains(t, run.GetAnswer(), "ferns", "All about lichen0")
	door.spentInAll()
}
