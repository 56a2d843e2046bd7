package server_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect/v2"
	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/server"
)

// swarm is a cluster in this process: one NATS server, one mock provider, and members that share nothing else.
type swarm struct {
	// env has the test, the mock and the configuration. It serves nothing.
	*env
	broker *natsserver.Server
}

func newSwarm(t *testing.T, script testbed.Script, replaced files) *swarm {
	t.Helper()
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	s := &swarm{env: &env{t: t, ctx: ctx, mock: testbed.NewMock(script), options: server.Options{
		ConfigDir: t.TempDir(), Listen: "127.0.0.1:0", Getenv: func(name string) string { return testbed.Env[name] },
		Log: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	}}}
	s.must(s.mock.Config(s.options.ConfigDir, replaced))
	var err error
	s.broker, err = natsserver.NewServer(&natsserver.Options{DontListen: true, JetStream: true, StoreDir: t.TempDir(), NoSigs: true})
	s.must(err)
	s.broker.Start()
	t.Cleanup(func() { cancel(); s.mock.Close(); s.broker.Shutdown(); s.broker.WaitForShutdown() })
	return s
}

func (s *swarm) connect() *nats.Conn {
	conn, err := nats.Connect("", nats.InProcessServer(s.broker))
	s.must(err)
	s.t.Cleanup(conn.Close)
	return conn
}

// member starts a process with some services, or with all of them.
func (s *swarm) member(services ...string) *env {
	s.t.Helper()
	e := *s.env
	if e.options.DataDir, e.options.NATS, e.options.Member = s.t.TempDir(), s.connect(), (&server.Member{Services: services}); services == nil {
		e.options.Member.Services = server.Services
	}
	e.up()
	s.t.Cleanup(func() { e.server.Stop() })
	return &e
}

// awaitBeat returns the first heartbeat that satisfies until.
func (s *swarm) awaitBeat(until func(*pb.Heartbeat) bool) *pb.Heartbeat {
	s.t.Helper()
	beats, err := s.connect().SubscribeSync("stipend.members")
	for s.must(err); ; {
		msg, err := beats.NextMsgWithContext(s.ctx)
		s.must(err)
		if beat := new(pb.Heartbeat); proto.Unmarshal(msg.Data, beat) == nil && until(beat) {
			return beat
		}
	}
}

func TestEachServiceInAProcessOfItsOwn(t *testing.T) {
	s := newSwarm(t, testbed.Echo, everyAPI)
	var members []*env
	for _, name := range server.Services {
		members = append(members, s.member(name))
	}
	var runs []*pb.Run
	key := members[1].key("acme")
	for _, door := range members {
		started, err := door.as("acme").Runs.StartRun(s.ctx, &pb.StartRunRequest{Prompt: "Compare tea and coffee", Budget: "1", Wait: true})
		s.must(err)
		equal(t, "run", word(started.GetRun().GetState()), "completed")
		got := door.fetch(http.MethodPost, messagesPath, key, ask(messagesPath, "small", "hi", `"stream":true`))
		contains(t, got.body, "message_stop")
		runs = append(runs, started.GetRun(), door.runOf(got))

		_, err = door.Traces.GetTrace(s.ctx, &pb.GetTraceRequest{RunId: started.GetRun().GetId()})
		s.must(err)
		contains(t, door.fetch(http.MethodGet, "/agui/runs/"+started.GetRun().GetId(), key, "").body, "RUN_FINISHED")
		for path, status := range map[string]int{"/": 200, "/.well-known/agent-card.json": 200, "/readyz": 200, "/internal/stipend.v1.LaneService/Admit": 404} {
			equal(t, path, door.fetch(http.MethodGet, path, "", "").status, status)
		}
		equal(t, "a wrong key", door.fetch(http.MethodPost, "/stipend.v1.RunService/ListRuns", "wrong", "{}").status, http.StatusUnauthorized)
	}
	s.matchesBill(runs...)

	// A member talks only to those who know the cluster's secret.
	address := s.awaitBeat(func(*pb.Heartbeat) bool { return true }).GetAddress()
	stranger := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	request, _ := http.NewRequestWithContext(s.ctx, http.MethodGet, "https://"+address+"/healthz", nil)
	if response, err := stranger.Do(request); err == nil {
		t.Error("a stranger got", response.Status, response.Body.Close())
	}
}

func TestCase1AcrossTwoControllers(t *testing.T) {
	s := newSwarm(t, atCap, nil)
	doors := []*env{s.member("controller"), s.member("controller")}
	statuses := make(chan int, 50)
	for i := range cap(statuses) {
		go func() {
			statuses <- doors[i%2].chat("flat", `"max_tokens":3000`, "Stipend-Job-Key", "shared", "Stipend-Budget", "1").status
		}()
	}
	counts := map[int]int{}
	for range cap(statuses) {
		counts[<-statuses]++
	}
	equal(t, "statuses", fmt.Sprint(counts), "map[200:3 402:47]")
	equal(t, "the bill, and the ledger", s.mock.Owed().String()+" "+doors[0].day("default"), "0.9 100 0.9 0 0 99.1")
}

func TestLanesAreAddedLiveAndShared(t *testing.T) {
	s := newSwarm(t, testbed.Echo, nil)
	first, second := s.member(), s.member()
	s.must(files{"runtime.yaml": "lanes: {ledger: 4, run: 2}"}.Write(s.options.ConfigDir))
	s.must(first.server.Reload())
	s.must(second.server.Reload())
	s.awaitBeat(func(beat *pb.Heartbeat) bool {
		return strings.Count(fmt.Sprint(beat.GetHeld()), string(journal.Ledger)) == 2 && strings.Count(fmt.Sprint(beat.GetHeld()), string(journal.Run)) == 1
	})

	var holds []string
	for i, door := range []*env{first, first, second, second} {
		tenant := fmt.Sprint("t", i)
		door.run(&pb.StartRunRequest{Principal: tenant, Graph: testbed.Chain("n", 2, 0)})
		held, err := door.Holds.Hold(s.ctx, &pb.HoldRequest{Principal: tenant, Amount: "0.5"})
		s.must(err)
		holds = append(holds, held.GetHold().GetId())
	}
	for _, id := range holds { // the admin key names no tenant, so these go from lane to lane
		_, err := first.Holds.Settle(s.ctx, &pb.SettleRequest{HoldId: id, Cost: "0.25"})
		s.must(err)
	}
	_, err := second.Holds.Settle(s.ctx, &pb.SettleRequest{HoldId: "x-none.1", Cost: "0"})
	refused(t, err, connect.CodeNotFound)
	accounts := 0
	for req, more := new(pb.ListAccountsRequest), true; more; more = req.GetPageToken() != "" {
		listed, err := second.Accounts.ListAccounts(s.ctx, req)
		s.must(err)
		accounts, req.PageToken = accounts+len(listed.GetAccounts()), listed.GetNextPageToken()
	}
	equal(t, "accounts", accounts, 4*3)
}

func TestAMemberThatLeavesFailsNoCall(t *testing.T) {
	gate := testbed.NewGate()
	s := newSwarm(t, func(*request) reply { return reply{Text: "ok", Before: gate.Hold} }, nil)
	leaving := s.member()
	var inFlight sync.WaitGroup
	var run *pb.Run
	var got answer
	inFlight.Go(func() { run = leaving.run(&pb.StartRunRequest{Graph: testbed.Chain("n", 3, 0)}) })
	inFlight.Go(func() { got = leaving.chat("small", "") })
	s.arrive(gate, 2)

	staying := s.member()
	equal(t, "through the newcomer", staying.fetch(http.MethodGet, "/v1/models", testbed.AdminKey, "").status, http.StatusOK)
	s.awaitBeat(func(beat *pb.Heartbeat) bool { return len(beat.GetHeld()) == 0 && len(beat.GetWanted()) > 0 })
	inFlight.Go(leaving.server.Stop)
	s.awaitBeat(func(beat *pb.Heartbeat) bool {
		return !beat.GetLeaving() && len(beat.GetWanted()) == len(beat.GetHeld())
	})
	gate.Open()
	inFlight.Wait()
	equal(t, "the run and the call", fmt.Sprint(outline(run), " ", got.status), "completed: n0=succeeded n1=succeeded n2=succeeded 200")
	s.matchesBill(run, staying.runOf(got))
}

func TestAMemberThatIsCutOffIsReplacedAndSettlesLate(t *testing.T) {
	gate := testbed.NewGate()
	s := newSwarm(t, func(r *request) reply {
		if r.Number == 1 {
			return reply{Text: "first", Output: 100, Before: gate.Hold}
		}
		return reply{Text: "second", Output: 100}
	}, files{"tiers.yaml": testbed.Flat})
	cut := s.member()
	id := cut.start(&pb.StartRunRequest{Budget: "1", Graph: testbed.Fan("n", 1, 3000)}).GetId()
	s.arrive(gate, 1)
	other := s.member()
	s.awaitBeat(func(beat *pb.Heartbeat) bool { return len(beat.GetHeld()) == 0 && len(beat.GetWanted()) > 0 })
	cut.options.NATS.Close()

	run := other.await(id)
	equal(t, "after the takeover", run.GetAnswer()+" "+balance(run), "second 0.01 0.3 0 0.69")
	gate.Open()
	cut.server.Stop() // it waits for the call, whose lane it has by then found elsewhere
	run = other.get(id)
	equal(t, "after the late settlement", run.GetAnswer()+" "+balance(run), "second 0.02 0 0 0.98")
	s.matchesBill(run)
}

func TestALateResultStandsWhateverBecomesOfTheRetry(t *testing.T) {
	for name, retry := range map[string]reply{"answered": {Text: "second", Output: 100}, "failed": {Status: http.StatusServiceUnavailable}} {
		t.Run(name, func(t *testing.T) {
			first, second := testbed.NewGate(), testbed.NewGate()
			s := newSwarm(t, func(r *request) reply {
				if r.Number == 1 {
					return reply{Text: "first", Output: 100, Before: first.Hold}
				}
				second.Hold(t.Context(), -1)
				return retry
			}, files{"tiers.yaml": testbed.Flat})
			cut := s.member()
			id := cut.start(&pb.StartRunRequest{Budget: "1", Graph: testbed.Fan("n", 1, 3000)}).GetId()
			s.arrive(first, 1)
			other := s.member()
			s.awaitBeat(func(beat *pb.Heartbeat) bool { return len(beat.GetHeld()) == 0 && len(beat.GetWanted()) > 0 })
			cut.options.NATS.Close()
			s.arrive(second, 1)

			first.Open()
			other.watch(id, func(e *pb.Event) bool {
				return e.GetCharged().GetCharge().GetStatus() == pb.ChargeStatus_CHARGE_STATUS_SETTLED
			})
			second.Open()
			run := other.await(id)
			equal(t, "the answer, and the calls", fmt.Sprint(run.GetAnswer(), " ", s.mock.Calls()), "first 2")
			contains(t, other.fetch(http.MethodGet, "/agui/runs/"+id, testbed.AdminKey, "").body, `"delta":"first"`)
			s.matchesBill(run)
		})
	}
}

func TestAStreamThatDropsCommitsIsRefused(t *testing.T) {
	s := newSwarm(t, nil, nil)
	s.options.DataDir, s.options.NATS, s.options.Member = t.TempDir(), s.connect(), &server.Member{Services: server.Services}
	js, err := jetstream.New(s.options.NATS)
	s.must(err)
	_, err = js.CreateStream(s.ctx, jetstream.StreamConfig{Name: journal.Stream, Subjects: []string{"journal.>"}, Storage: jetstream.MemoryStorage, MaxAge: time.Hour})
	s.must(err)
	_, err = server.Start(s.ctx, s.options)
	contains(t, fmt.Sprint(err), "unsafe", "no max_age, storage file", "nats stream edit")
}

func TestOnlyControllersNeedProvidersKeys(t *testing.T) {
	s := newSwarm(t, nil, nil)
	s.options.ConfigDir, s.options.Getenv = "", func(string) string { return "" }
	executor := s.member("executor")
	s.options.Getenv = func(name string) string { return map[string]string{"GROQ_API_KEY": "never-used"}[name] }
	s.member("controller")
	s.awaitBeat(func(beat *pb.Heartbeat) bool {
		equal(t, "a key in a heartbeat", strings.Contains(beat.String(), "never-used"), false)
		return !executor.server.Config.Load().Simulated
	})
	equal(t, "the executor's provider", executor.server.Config.Load().Ladder.First(false).Models[0].Provider.Name, "groq")
}
