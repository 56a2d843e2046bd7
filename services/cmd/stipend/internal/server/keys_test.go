package server_test

import (
	"testing"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

func TestTenantsSeeNothingOfEachOther(t *testing.T) {
	e := newEnv(t, testbed.Echo, nil)
	id := e.run(&pb.StartRunRequest{Principal: "acme/lab/ana", Graph: testbed.Fan("n", 1, 0)}).GetId()
	for _, principal := range []string{"globex", "acme2", "acme/shop", "acme/lab/an"} {
		runs := e.as(principal).Runs
		_, err := runs.GetRun(e.ctx, &pb.GetRunRequest{RunId: id})
		refused(t, err, connect.CodeNotFound)
		_, err = runs.ListEvents(e.ctx, &pb.ListEventsRequest{RunId: id})
		refused(t, err, connect.CodeNotFound)
		_, err = runs.CancelRun(e.ctx, &pb.CancelRunRequest{RunId: id})
		refused(t, err, connect.CodeNotFound)
		stream, err := runs.WatchRun(e.ctx, &pb.WatchRunRequest{RunId: id})
		if err == nil {
			_, err = stream.Receive()
		}
		refused(t, err, connect.CodeNotFound)
		listed, err := runs.ListRuns(e.ctx, &pb.ListRunsRequest{})
		e.must(err)
		equal(t, "runs that "+principal+" sees", len(listed.GetRuns()), 0)
	}
	_, err := e.as("acme").Runs.GetRun(e.ctx, &pb.GetRunRequest{RunId: id})
	e.must(err)
}

func TestAKeyNarrowsAndNeverWidens(t *testing.T) {
	e := newEnv(t, testbed.Echo, nil)
	start := func(c *client.Client, principal string) (string, error) {
		started, err := c.Runs.StartRun(e.ctx, &pb.StartRunRequest{Principal: principal, Graph: testbed.Fan("n", 1, 0), Wait: true})
		return started.GetRun().GetPrincipal(), err
	}
	lab := e.as("acme/lab")
	for named, want := range map[string]string{"": "acme/lab/_", "ACME/lab/ana@example.com": "acme/lab/ana@example.com"} {
		got, err := start(lab, named)
		e.must(err)
		equal(t, "payer", got, want)
	}
	for _, named := range []string{"acme", "acme/Lab", "acme/labs", "globex/lab"} {
		_, err := start(lab, named)
		refused(t, err, connect.CodePermissionDenied, "acme/lab")
	}
	_, err := start(e.as("acme", pb.Right_RIGHT_READ), "")
	refused(t, err, connect.CodePermissionDenied, "run right")
	_, err = e.as("acme", pb.Right_RIGHT_RUN).Runs.ListRuns(e.ctx, &pb.ListRunsRequest{})
	refused(t, err, connect.CodePermissionDenied, "read right")
	for _, key := range []string{"", "stp_guess"} {
		_, err := start(client.New(e.URL, key), "")
		refused(t, err, connect.CodeUnauthenticated)
	}

	_, err = lab.Keys.CreateKey(e.ctx, &pb.CreateKeyRequest{})
	refused(t, err, connect.CodePermissionDenied, "admin right")
	admin := e.as("acme", pb.Right_RIGHT_ADMIN, pb.Right_RIGHT_READ).Keys
	_, err = admin.CreateKey(e.ctx, &pb.CreateKeyRequest{Principal: "globex", Rights: []pb.Right{pb.Right_RIGHT_READ}})
	refused(t, err, connect.CodePermissionDenied)
	_, err = admin.CreateKey(e.ctx, &pb.CreateKeyRequest{Rights: []pb.Right{pb.Right_RIGHT_APPROVE}})
	refused(t, err, connect.CodePermissionDenied, "approve right")
}

func TestKeysLastUntilRevokedOrExpired(t *testing.T) {
	e := newEnv(t, testbed.Echo, nil)
	create := func(req *pb.CreateKeyRequest) *pb.CreateKeyResponse {
		created, err := e.Keys.CreateKey(e.ctx, req)
		e.must(err)
		return created
	}
	kept, gone, brief := create(&pb.CreateKeyRequest{Principal: "acme"}), create(&pb.CreateKeyRequest{Principal: "acme"}), create(&pb.CreateKeyRequest{Ttl: durationpb.New(1)})
	_, err := e.as("globex", pb.Right_RIGHT_ADMIN).Keys.RevokeKey(e.ctx, &pb.RevokeKeyRequest{KeyId: kept.GetKey().GetId()})
	refused(t, err, connect.CodeNotFound)
	_, err = e.Keys.RevokeKey(e.ctx, &pb.RevokeKeyRequest{KeyId: gone.GetKey().GetId()})
	e.must(err)
	e.restart()
	use := func(key *pb.CreateKeyResponse) error {
		_, err := client.New(e.URL, key.GetSecret()).Runs.ListRuns(e.ctx, &pb.ListRunsRequest{})
		return err
	}
	e.must(use(kept))
	refused(t, use(gone), connect.CodeUnauthenticated, "revoked")
	refused(t, use(brief), connect.CodeUnauthenticated, "expired")
	listed, err := e.Keys.ListKeys(e.ctx, &pb.ListKeysRequest{Principal: "acme"})
	e.must(err)
	equal(t, "acme's keys", len(listed.GetKeys()), 2)
	equal(t, "a secret is stored", e.stored(kept.GetSecret()), false)
}
