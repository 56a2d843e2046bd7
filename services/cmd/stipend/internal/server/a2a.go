package server

import (
	"context"

	"github.com/stipend-run/stipend/services/a2a"
)

func (s *Server) openA2A(ctx context.Context) (err error) {
	if s.a2a, err = a2a.Open(ctx, a2a.Options{
		Journal: s.journal, Config: &s.Config, Log: s.Log, Keys: s.controller, Runs: s.bridge.Runs, Key: s.LocalKey, StorePath: s.storePath("tasks"),
	}); err == nil {
		s.project("tasks", s.a2a.Project)
	}
	return err
}
