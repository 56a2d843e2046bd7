package server_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/tidwall/gjson"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/relay"
)

// awaitHolder returns once a member has a duty.
func (s *swarm) awaitHolder(duty string) {
	s.awaitBeat(func(beat *pb.Heartbeat) bool { return beat.GetHeld()[duty] > 0 })
}

// awaitMark returns once a sender's mark satisfies until, which is also given the journal's end.
func (s *swarm) awaitMark(duty string, until func(mark relay.Mark, last uint64) bool) {
	j, err := journal.Open(s.ctx, s.connect(), s.options.Log)
	s.must(err)
	board, err := j.Board(s.ctx)
	s.must(err)
	last, err := j.Last(s.ctx)
	for tick, mark := time.Tick(10*time.Millisecond), (relay.Mark{}); !until(mark, last); <-tick {
		s.must(err)
		mark, err = relay.New(duty, j, board).Mark(s.ctx)
	}
}

func TestSpansLeaveOnceThoughTheirSenderIsCutOff(t *testing.T) {
	s, collector := newSwarm(t, testbed.Echo, nil), testbed.NewCollector()
	t.Cleanup(collector.Close)
	s.options.Getenv = func(name string) string {
		return map[string]string{"OTEL_EXPORTER_OTLP_ENDPOINT": collector.URL}[name] + testbed.Env[name]
	}
	door, first := s.member("controller", "executor"), s.member("telemetry")
	s.awaitHolder("spans")
	second := tracedEnv{s.member("telemetry"), collector}
	run := func() string { return door.run(&pb.StartRunRequest{Graph: testbed.Chain("n", 2, 0)}).GetId() }
	spans := len(second.exported(run()))

	s.awaitMark("spans", func(mark relay.Mark, _ uint64) bool { return mark.Through > 0 })
	first.options.NATS.Close()
	spans += len(second.exported(run()))
	first.server.Stop()
	second.server.Stop()
	equal(t, "spans that arrived", collector.Forget(), spans)
}

func TestAPushOutlastsTheReplicasThatKnewOfIt(t *testing.T) {
	var up atomic.Bool
	attempts, taken := make(chan struct{}, 1000), make(chan string, 10)
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); up.Load() {
			taken <- gjson.GetBytes(body, "task.id").Str
		} else {
			w.WriteHeader(http.StatusBadGateway)
			attempts <- struct{}{}
		}
	}))
	t.Cleanup(receiver.Close)
	s := newSwarm(t, testbed.Echo, files{
		"agents.yaml": "agents: {writer: {description: Writes.}}", "a2a.yaml": "push: {backoff: 1h, max_backoff: 1h, allow_private: ['" + receiver.Listener.Addr().String() + "']}",
	})
	s.member("controller", "executor")
	first := s.member("a2a")
	s.awaitHolder("push")
	second := s.member("a2a")
	keysOf := func(e *env) string { return e.fetch(http.MethodGet, "/.well-known/jwks.json", "", "").body }
	keys := keysOf(first)
	equal(t, "the card's key", keysOf(second), keys)

	// The hook comes after the task's end, so no commit stands for it, and to the replica that does not send.
	c := second.peer(0, "")
	old := second.say(c, asking("writer", "Write.", nil), a2a.TaskStateCompleted)
	s.awaitMark("push", func(mark relay.Mark, last uint64) bool { return mark.Through >= last && len(mark.Owed) == 0 })
	_, err := c.CreateTaskPushConfig(s.ctx, &a2a.PushConfig{TaskID: old.ID, URL: receiver.URL})
	s.must(err)
	<-attempts
	second.server.Stop()
	first.server.Stop()
	up.Store(true)

	replicas := []*env{s.member("a2a"), s.member("a2a")}
	equal(t, "the card's key later", keysOf(replicas[0]), keys)
	equal(t, "what was owed", <-taken, string(old.ID))
	req := asking("writer", "Write again.", nil)
	req.Config = &a2a.SendMessageConfig{PushConfig: &a2a.PushConfig{URL: receiver.URL}}
	next := replicas[1].say(replicas[1].peer(0, ""), req, a2a.TaskStateCompleted)
	equal(t, "the next", <-taken, string(next.ID))
	for _, e := range replicas {
		e.server.Stop()
	}
	equal(t, "repeats", len(taken), 0)
}
