package server_test

import (
	"testing"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

func TestSpendMatchesTheBill(t *testing.T) {
	e := newEnv(t, func(*request) reply { return reply{Text: "ok", Input: 20, Cached: 5} }, nil)
	acme := e.run(&pb.StartRunRequest{Principal: "acme/research/ana", Graph: testbed.Fan("n", 3, 0)})
	other := e.run(&pb.StartRunRequest{Principal: "other", Graph: testbed.Chain("n", 2, 0)})

	report, err := e.Spend.GetSpend(e.ctx, &pb.GetSpendRequest{GroupBy: []pb.SpendDimension{pb.SpendDimension_SPEND_DIMENSION_TENANT}})
	e.must(err)
	equal(t, "total", report.GetTotal().GetSpent(), e.mock.Owed().String())
	equal(t, "cache reads", report.GetTotal().GetCacheReadTokens(), 25)
	equal(t, "the dearest tenant", report.GetRows()[0].GetPrincipal()+" "+report.GetRows()[0].GetTotals().GetSpent(), "acme "+acme.GetLedger().GetSpent())

	reader := e.as("other", pb.Right_RIGHT_READ)
	listed, err := reader.Spend.ListCharges(e.ctx, &pb.ListChargesRequest{Filter: &pb.SpendFilter{Model: "small"}})
	e.must(err)
	equal(t, "charges", len(listed.GetCharges()), 2)
	first := listed.GetCharges()[0]
	equal(t, "charge", first.GetRunId()+" "+first.GetCharge().GetProviderRequestId()+" "+first.GetCharge().GetPriceVersion(), other.GetId()+" req_4 pricing.yaml")

	report, err = reader.Spend.GetSpend(e.ctx, &pb.GetSpendRequest{Filter: &pb.SpendFilter{RunId: acme.GetId()}})
	e.must(err)
	equal(t, "another tenant's rows", len(report.GetRows()), 0)
	_, err = reader.Spend.GetSpend(e.ctx, &pb.GetSpendRequest{Filter: &pb.SpendFilter{Principal: "acme"}})
	refused(t, err, connect.CodePermissionDenied)
	_, err = e.as("other", pb.Right_RIGHT_RUN).Spend.ListCharges(e.ctx, &pb.ListChargesRequest{})
	refused(t, err, connect.CodePermissionDenied, "read right")

	now := timestamppb.Now()
	for part, bad := range map[string]*pb.GetSpendRequest{
		"IANA":       {TimeZone: "Paris"},
		"only one":   {GroupBy: []pb.SpendDimension{pb.SpendDimension_SPEND_DIMENSION_DAY, pb.SpendDimension_SPEND_DIMENSION_WEEK}},
		"not before": {Filter: &pb.SpendFilter{Since: now, Until: now}},
		"limit":      {Limit: -1},
	} {
		_, err = e.Spend.GetSpend(e.ctx, bad)
		refused(t, err, connect.CodeInvalidArgument, part)
	}
	_, err = e.Spend.ListCharges(e.ctx, &pb.ListChargesRequest{PageToken: "next"})
	refused(t, err, connect.CodeInvalidArgument, "pageToken")
}

func webhookAt(t *testing.T) (*testbed.Receiver, string) {
	receiver := testbed.NewReceiver(200)
	t.Cleanup(receiver.Close)
	return receiver, "webhooks:\n  ops: {url: " + receiver.URL + ", secret_env: WEBHOOK_SECRET}\n"
}

func TestWebhooksAtAThresholdAndOnAnOverrun(t *testing.T) {
	receiver, alerts := webhookAt(t)
	e := newEnv(t, func(r *request) reply { return reply{Text: "ok", Output: r.Cap * int(r.Number)} }, files{
		"alerts.yaml": alerts, "tiers.yaml": testbed.Flat, "budgets.yaml": "alert_thresholds: [0.1]\nprincipals: {acme: {lifetime: 1}}\n",
	})
	run := e.run(&pb.StartRunRequest{Principal: "acme", Budget: "1", Graph: testbed.Chain("n", 2, 1000)})

	threshold, overrun := receiver.Next(e.ctx, 200), receiver.Next(e.ctx, 200)
	contains(t, threshold.Body, `"type":"threshold"`, `"account":"acme"`, `"period":"lifetime"`, `"threshold":"0.1"`, `"used":"0.1"`)
	contains(t, overrun.Body, `"type":"overrun"`, `"cost":"0.2"`, `"held":"0.1"`, `"model":"mock/flat"`, run.GetId())
}
