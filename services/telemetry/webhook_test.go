package telemetry_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

func receiver(t *testing.T, status int32) *testbed.Receiver {
	r := testbed.NewReceiver(status)
	t.Cleanup(r.Close)
	return r
}

func alertsYAML(entries ...string) testbed.Files {
	text := "backoff: 5ms\nmax_backoff: 50ms\ntimeout: 1h\nwebhooks:\n"
	for i, entry := range entries {
		text += fmt.Sprintf("  hook%d: {secret_env: WEBHOOK_SECRET, url: %s}\n", i, entry)
	}
	return testbed.Files{"alerts.yaml": text}
}

func pause(tenant string) *pb.Event {
	return &pb.Event{Tenant: tenant, RunId: "r0-" + tenant, Kind: &pb.Event_RunPaused{RunPaused: &pb.Pause{Budget: "1", Needed: "0.2"}}}
}

func TestAnAlertOutlastsFailuresRestartsAndRebuilds(t *testing.T) {
	r := receiver(t, 500)
	e := newEnv(t, alertsYAML(r.URL))
	e.must(e.Write(e.ctx, pause("acme")))
	first := r.Next(e.ctx, 500)
	if first.Type != "pause" || first.Data["runId"] != "r0-acme" || first.Data["needed"] != "0.2" {
		t.Fatalf("got %+v", first)
	}
	again := func(when string, status int) {
		t.Helper()
		if got := r.Next(e.ctx, status); got.ID != first.ID || got.Body != first.Body {
			t.Fatalf("%s: got %+v, want %+v", when, got, first)
		}
	}
	r.Status.Store(302)
	again("after a failure", 302)
	e.stop()
	r.Status.Store(200)
	e.up()
	again("after a redirect and a restart", 200)
	e.rebuild()
	again("after a rebuild", 200)

	e.restart()
	e.must(e.Write(e.ctx, pause("other")))
	e.restart() // stopping sends what is new
	if got := r.Next(e.ctx, 200); got.Data["tenant"] != "other" || got.ID == first.ID {
		t.Fatalf("a delivered alert came again: %+v", got)
	}
}

func TestAWebhookGetsItsOwnAlertsWhileAnotherHangs(t *testing.T) {
	released := make(chan struct{})
	hung := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-released }))
	t.Cleanup(hung.Close)
	defer close(released)
	r := receiver(t, 204)
	e := newEnv(t, alertsYAML(hung.URL, r.URL+", events: Approval, tenants: [ACME]"))
	approval := func(tenant string) *pb.Event {
		return &pb.Event{Tenant: tenant, RunId: "r", Kind: &pb.Event_ApprovalRequested{ApprovalRequested: &pb.Approval{Id: "r.a1", Tool: "send", Arguments: `{"to": "private"}`}}}
	}
	e.must(e.Write(e.ctx, pause("acme"), approval("other"), approval("acme")))
	got := r.Next(e.ctx, 204)
	if got.Type != "approval" || got.Data["tenant"] != "acme" || got.Data["approvalId"] != "r.a1" || strings.Contains(got.Body, "private") {
		t.Errorf("got %+v", got)
	}
}
