package server

import (
	"context"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connectinprocess"

	"github.com/stipend-run/stipend/pkg/auth"
	"github.com/stipend-run/stipend/pkg/gen/stipend/v1/stipendv1connect"
	"github.com/stipend-run/stipend/pkg/rpc"
	"github.com/stipend-run/stipend/services/bridge"
)

func (s *Server) openBridge(ctx context.Context) error {
	runs := connect.NewServer(rpc.Errors(s.Log), auth.Interceptor(s.controller))
	s.executor.RegisterPublic(runs)
	s.bridge = bridge.New(bridge.Options{
		Journal: s.journal, NATS: s.conn, Config: &s.Config, Log: s.Log, Keys: s.controller,
		Runs: stipendv1connect.NewRunServiceClient(connect.NewClient(connectinprocess.New(runs))),
	})
	s.onStop(s.bridge.Close)
	if s.NATS == nil { // embedded NATS has no port, so nobody could subscribe
		return nil
	}
	publish, err := s.bridge.Publisher(ctx, s.LocalKey)
	if err == nil {
		s.project("agui", publish)
	}
	return err
}
