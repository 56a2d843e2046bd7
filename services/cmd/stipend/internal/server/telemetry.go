package server

import (
	"context"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connectinprocess"
	"go.opentelemetry.io/otel"

	"github.com/stipend-run/stipend/pkg/gen/stipend/v1/stipendv1connect"
	"github.com/stipend-run/stipend/pkg/rpc"
	"github.com/stipend-run/stipend/services/telemetry"
)

func (s *Server) openTelemetry(ctx context.Context) (err error) {
	runs := connect.NewServer(rpc.Errors(s.Log)) // in process, the caller's identity comes along in the context
	s.executor.RegisterPublic(runs)
	if s.telemetry, err = telemetry.Open(ctx, telemetry.Options{
		Journal: s.journal, Config: &s.Config, Log: s.Log, Meter: otel.Meter("stipend/telemetry"), Getenv: s.Getenv, SpendPath: s.storePath("spend"),
		Runs: stipendv1connect.NewRunServiceClient(connect.NewClient(connectinprocess.New(runs))),
	}); err != nil {
		return err
	}
	s.project("spend", s.telemetry.Project)
	export, err := s.telemetry.OpenExport(ctx, s.storePath("spans"))
	if export != nil {
		s.project("spans", export)
	}
	return err
}
