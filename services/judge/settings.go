package judge

import (
	"context"
	"crypto/sha256"
	"encoding/hex"

	"github.com/stipend-run/stipend/pkg/auth"
	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// GetEvalSettings gives the server's own settings, which a remote client cannot read from a file.
func (s *Service) GetEvalSettings(ctx context.Context, _ *pb.GetEvalSettingsRequest) (*pb.GetEvalSettingsResponse, error) {
	if _, err := auth.Require(ctx, pb.Right_RIGHT_RUN); err != nil {
		return nil, err
	}
	cfg := s.Config.Load()
	eval, cascades := &cfg.Evals.Eval, map[string]string{}
	for name, cascade := range cfg.Evals.Cascades {
		cascades[name] = digest(cascade)
	}
	return &pb.GetEvalSettingsResponse{
		Tiers: cfg.PaidTiers(), Cascades: cascades, Currency: cfg.Pricing.Currency, Simulated: cfg.Simulated,
		Budget: eval.Budget.String(), TaskBudget: eval.TaskBudget.String(), Attempts: eval.Attempts, Tolerance: eval.Tolerance.String(),
		TiersDigest: digest(cfg.Ladder), JudgeDigest: digest(cfg.Evals.Judge),
	}, nil
}

func digest(setting any) string {
	hash := sha256.New()
	_ = config.WriteYAML(hash, setting) // it came from YAML
	return hex.EncodeToString(hash.Sum(nil)[:8])
}
