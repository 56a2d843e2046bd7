package server_test

import (
	"net/http"
	"testing"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/server"
)

func trusting(t *testing.T) (*testbed.Issuer, files) {
	issuer := testbed.NewIssuer()
	t.Cleanup(issuer.Close)
	return issuer, files{"access.yaml": "oidc:\n- {name: ci, issuer: " + issuer.URL + `, audience: stipend, require: {owner: acme}, principal: "acme/{repository}", rights: [run, read, admin]}`}
}

func TestATokenIsGoodWhereverAKeyIs(t *testing.T) {
	issuer, access := trusting(t)
	e := newEnv(t, atCap, access)
	expires := time.Now().Add(time.Hour).Unix()
	token := issuer.Token(testbed.Claims{"sub": "job-7", "owner": "acme", "repository": "acme/api", "exp": expires})
	ci := client.New(e.URL, token)

	started, err := ci.Runs.StartRun(e.ctx, &pb.StartRunRequest{Prompt: "hello", Wait: true})
	e.must(err)
	called := e.runOf(e.fetch(http.MethodPost, chatPath, token, ask(chatPath, "flat", "hello", `"max_tokens": 10`)))
	for _, run := range []*pb.Run{started.GetRun(), called} {
		opened := e.events(run.GetId())[0].GetRunOpened()
		equal(t, "who", opened.GetPrincipal()+" "+opened.GetBy(), "acme/acme%2Fapi/_ oidc:ci:job-7")
	}
	e.matchesBill(started.GetRun(), called)

	_, err = ci.Runs.StartRun(e.ctx, &pb.StartRunRequest{Prompt: "hello", Principal: "acme"})
	refused(t, err, connect.CodePermissionDenied, "cannot act for acme")
	neighbour := client.New(e.URL, issuer.Token(testbed.Claims{"owner": "acme", "repository": "acme"}))
	_, err = neighbour.Runs.GetRun(e.ctx, &pb.GetRunRequest{RunId: called.GetId()})
	refused(t, err, connect.CodeNotFound)
	equal(t, "another owner", e.fetch(http.MethodGet, "/v1/models", issuer.Token(testbed.Claims{"owner": "else"}), "").status, http.StatusUnauthorized)

	created, err := ci.Keys.CreateKey(e.ctx, &pb.CreateKeyRequest{})
	e.must(err)
	equal(t, "a key's end", created.GetKey().GetExpires().GetSeconds(), expires)
	equal(t, "its maker", created.GetKey().GetCreatedBy(), "oidc:ci:job-7")
}

func TestARunKeyEndsOnlyItsOwnJob(t *testing.T) {
	e := newEnv(t, atCap, nil)
	first, err := e.Jobs.OpenJob(e.ctx, &pb.OpenJobRequest{})
	e.must(err)
	second, err := e.Jobs.OpenJob(e.ctx, &pb.OpenJobRequest{})
	e.must(err)
	jobs := client.New(e.URL, first.GetRunKey()).Jobs
	_, err = jobs.CloseJob(e.ctx, &pb.CloseJobRequest{RunKey: second.GetRunKey()})
	refused(t, err, connect.CodePermissionDenied)
	closed, err := jobs.CloseJob(e.ctx, &pb.CloseJobRequest{RunKey: first.GetRunKey()})
	e.must(err)
	equal(t, "the job", closed.GetStatus().GetRunId(), first.GetStatus().GetRunId())
}

func TestTheMetricsKeyReadsNothingElse(t *testing.T) {
	e := newEnv(t, atCap, nil, func(o *server.Options) {
		getenv := o.Getenv
		o.Metrics = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
		o.Getenv = func(name string) string {
			return map[string]string{"STIPEND_METRICS_KEY": "scrape\n"}[name] + getenv(name)
		}
	})
	for key, status := range map[string]int{"scrape": 200, testbed.AdminKey: 200, "": 401, "scrap": 401, e.key("acme"): 403} {
		equal(t, "metrics with "+key, e.fetch(http.MethodGet, "/metrics", key, "").status, status)
	}
	equal(t, "models", e.fetch(http.MethodGet, "/v1/models", "scrape", "").status, 401)
}

func TestATokenIsGoodAtAnyMember(t *testing.T) {
	issuer, access := trusting(t)
	s := newSwarm(t, testbed.Echo, access)
	s.member("controller")
	door := s.member("executor")
	token := issuer.Token(testbed.Claims{"owner": "acme", "repository": "api"})
	started, err := client.New(door.URL, token).Runs.StartRun(s.ctx, &pb.StartRunRequest{Graph: testbed.Chain("n", 1, 0), Wait: true})
	s.must(err)
	equal(t, "who", door.events(started.GetRun().GetId())[0].GetRunOpened().GetBy(), "oidc:ci:someone")
}
