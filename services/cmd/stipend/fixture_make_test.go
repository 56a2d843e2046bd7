package main

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/simulator"
)

var makeFixture = flag.Bool("make-fixture", false, "write testdata/format-N for this version's format")

func fixtureScript(r *simulator.Request) simulator.Reply {
	switch word, _, _ := strings.Cut(r.Prompt, "\n"); {
	case simulator.IsPlanning(r) && !strings.Contains(r.Prompt, "rejected"):
		return simulator.Reply{Text: "No plan yet."}
	case word == "busy":
		return simulator.Reply{Status: http.StatusBadRequest, Text: "not now"}
	case word == "silent":
		return simulator.Reply{Text: "no usage", NoUsage: true}
	case word == "greedy":
		return simulator.Reply{Text: "over the cap", Output: 5 * r.Cap}
	case word == "agent":
		return testbed.Turns(testbed.Calls("sandbox", `{"command": "date"}`), simulator.Reply{Text: "Monday"})(r)
	}
	return simulator.Default(r)
}

func TestMakeFixture(t *testing.T) {
	if !*makeFixture {
		t.Skip("run by `make fixture`")
	}
	s, sandbox := newShell(t), testbed.NewSandbox()
	defer sandbox.Close()
	dir, _ := filepath.Abs(fixtureDir(journal.Format))
	s.must(os.MkdirAll(filepath.Dir(dir), 0o750))
	s.must(os.Mkdir(dir, 0o750)) // a fixture is never replaced
	p := s.serve(fixtureScript, testbed.Files{
		"tools.yaml": sandbox.Tools(), "memory.yaml": "embedder: {model: small}", "runtime.yaml": "retention: 0.001s\nlanes: {ledger: 2, run: 2}",
		"budgets.yaml": "alert_thresholds: [0.00001]",
	})
	s.do("run --principal old trimmed", 0)
	for strings.Contains(s.do("runs list --json", 0), "trimmed") {
		p.Await("retention removed")
	}
	s.must(testbed.Files{"runtime.yaml": "lanes: {ledger: 2, run: 2}"}.Write(filepath.Join(s.home, "config")))
	p.Signal(syscall.SIGHUP)
	p.Await("configuration reloaded")
	live := s.everyKind(p)
	p.Stop()

	// What it shows without an embedder is what a later version is asked for.
	s.must(s.mock.Config(filepath.Join(s.home, "config"), testbed.Files{"memory.yaml": "", "tools.yaml": ""}))
	want := s.verified()
	s.run([]string{"journal", "backup", filepath.Join(dir, "journal.backup"), "--data", "data"}, 0)
	s.must(os.RemoveAll(filepath.Join(s.home, "data/journal/jetstream/$G/streams/KV_A2A_KEYS"))) // no private key is committed
	var zipped bytes.Buffer
	archive := zip.NewWriter(&zipped)
	s.must(errors.Join(archive.AddFS(os.DirFS(filepath.Join(s.home, "data", "journal"))), archive.Close()))
	want.Live = live
	s.look(s.up(), &want)
	text, err := json.MarshalIndent(want, "", "  ")
	s.must(errors.Join(err, testbed.Files{"journal.zip": zipped.String(), "contents.json": string(text) + "\n"}.Write(dir)))

	kinds := s.kindsIn(filepath.Join(dir, "journal.backup"))
	for i := range eventKinds.Fields().Len() {
		if name := eventKinds.Fields().Get(i).Name(); !kinds[name] && name != "trimmed" { // that one is in the data folder alone
			t.Errorf("the fixture has no %s: have everyKind cause one, remove %s, and make it again", name, dir)
		}
	}
}

// everyKind causes each kind of event, and returns a run that it leaves waiting.
func (s *shell) everyKind(p *testbed.Process) string {
	ok := func(_ any, err error) { s.Helper(); s.must(err) }
	run := func(request *pb.StartRunRequest, nodes ...*pb.NodeSpec) *pb.Run {
		if request.Principal, request.Wait = "acme/research/ana", true; nodes != nil {
			request.Graph = &pb.Graph{Nodes: nodes}
		}
		started, err := p.Runs.StartRun(s.ctx, request)
		s.must(err)
		return started.GetRun()
	}
	planned := run(&pb.StartRunRequest{Prompt: "Compare two databases.", Budget: "1", JobKey: "nightly", RespondAs: "ui"})
	ok(p.Runs.ForkRun(s.ctx, &pb.ForkRunRequest{RunId: planned.GetId(), Wait: true}))
	run(&pb.StartRunRequest{Budget: "1"}, testbed.Node("busy"), testbed.Node("silent"), testbed.Agent("agent", "sandbox"),
		&pb.NodeSpec{Id: "sub", Input: &pb.NodeInput{Budget: "0.1", Graph: testbed.Chain("inner", 2, 0)}})
	paused := run(&pb.StartRunRequest{Budget: "0.0001", Pause: true}, testbed.Node("short"))
	ok(p.Runs.TopUpRun(s.ctx, &pb.TopUpRunRequest{RunId: paused.GetId(), Budget: "1", Wait: true}))
	asking := testbed.Node("ask")
	asking.NeedsApproval = true
	ok(p.Runs.ResolveApproval(s.ctx, &pb.ResolveApprovalRequest{ApprovalId: run(new(pb.StartRunRequest), asking).GetApprovals()[0].GetId(), Approve: new(true), Wait: true}))
	ok(p.Runs.CancelRun(s.ctx, &pb.CancelRunRequest{RunId: run(new(pb.StartRunRequest), asking).GetId(), Wait: true}))
	overrun := run(&pb.StartRunRequest{Budget: "1"}, testbed.Node("greedy"))
	ok(p.Accounts.ResumeModel(s.ctx, &pb.ResumeModelRequest{Tenant: "acme", Model: overrun.GetLedger().GetCharges()[0].GetModel(), Reason: "the price was wrong"}))
	ok(p.Accounts.SetCaps(s.ctx, &pb.SetCapsRequest{Principal: "acme/research", Month: new("50")}))

	job, err := p.Jobs.OpenJob(s.ctx, &pb.OpenJobRequest{Principal: "zeta", Budget: "1"})
	s.must(err)
	ok(p.Jobs.CloseJob(s.ctx, &pb.CloseJobRequest{RunKey: job.GetRunKey()}))
	held, err := p.Holds.Hold(s.ctx, &pb.HoldRequest{Principal: "zeta", Amount: "0.02", Tool: "search", RequestId: "first"})
	s.must(err)
	ok(p.Runs.CancelRun(s.ctx, &pb.CancelRunRequest{RunId: held.GetRunId()}))
	ok(p.Holds.Settle(s.ctx, &pb.SettleRequest{HoldId: held.GetHold().GetId(), Cost: "0.015"}))
	key, err := p.Keys.CreateKey(s.ctx, &pb.CreateKeyRequest{Principal: "acme"})
	s.must(err)
	ok(p.Keys.RevokeKey(s.ctx, &pb.RevokeKeyRequest{KeyId: key.GetKey().GetId()}))
	ok(p.Keys.CreateKey(s.ctx, &pb.CreateKeyRequest{Principal: "zeta"}))

	scope, sources := &pb.MemoryScope{Principal: "acme"}, []*pb.MemorySource{{Uri: "ticket:1"}}
	ok(p.Memory.Remember(s.ctx, &pb.RememberRequest{Scope: scope, Sources: sources, Text: "The sky is blue."}))
	wrong, err := p.Memory.Remember(s.ctx, &pb.RememberRequest{Scope: scope, Sources: sources, Text: "The sky is green."})
	s.must(err)
	ok(p.Memory.Forget(s.ctx, &pb.ForgetRequest{Scope: scope, Target: &pb.ForgetRequest_Id{Id: wrong.GetRecord().GetId()}}))
	s.must(s.mock.Config(filepath.Join(s.home, "config"), testbed.Files{"memory.yaml": "embedder: {model: medium}"}))
	p.Signal(syscall.SIGHUP)
	for embedded := false; !embedded; {
		again, err := p.Memory.EmbedMemory(s.ctx, &pb.EmbedMemoryRequest{Principal: "acme"})
		s.must(err)
		embedded = again.GetEmbedded() > 0
	}
	return run(new(pb.StartRunRequest), testbed.Node("first"), asking).GetId()
}
