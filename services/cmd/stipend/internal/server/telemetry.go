package server

import (
	"context"

	"github.com/stipend-run/stipend/services/telemetry"
)

func (s *Server) openTelemetry(ctx context.Context) (err error) {
	if s.telemetry, err = telemetry.Open(ctx, telemetry.Options{Journal: s.journal, Config: &s.Config, Log: s.Log, SpendPath: s.storePath("spend")}); err != nil {
		return err
	}
	s.project("spend", s.telemetry.Project)
	return nil
}
