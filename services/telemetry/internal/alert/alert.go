// Package alert sends signed webhooks, at least once each.
package alert

import (
	"cmp"
	"fmt"
	"time"

	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/enum"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// alert is a webhook's body. It holds no prompt, output or tool argument.
type alert struct {
	Type      string            `json:"type"`
	Timestamp time.Time         `json:"timestamp"`
	Summary   string            `json:"summary"`
	Data      map[string]string `json:"data"`
}

// alertOf returns the alert that an event raises, or nil.
func alertOf(e *pb.Event, cfg *config.Config) *alert {
	var a *alert
	currency := cfg.Pricing.Currency
	switch kind := e.GetKind().(type) {
	case *pb.Event_ThresholdCrossed:
		t, period := kind.ThresholdCrossed, enum.Word(kind.ThresholdCrossed.GetPeriod())
		a = &alert{
			Type: config.AlertThreshold, Summary: fmt.Sprintf("%s has used %s of its %s cap of %s %s", t.GetAccount(), t.GetUsed(), period, t.GetCap(), currency),
			Data: map[string]string{"account": t.GetAccount(), "period": period, "threshold": t.GetThreshold(), "cap": t.GetCap(), "used": t.GetUsed()},
		}
	case *pb.Event_Charged:
		c := kind.Charged.GetCharge()
		if !c.GetOverrun() {
			return nil
		}
		a = &alert{
			Type: config.AlertOverrun, Summary: fmt.Sprintf("%s billed %s %s for a call that held %s", cmp.Or(c.GetModel(), c.GetTool(), "an outside spender"), c.GetCost(), currency, c.GetHeld()),
			Data: map[string]string{
				"chargeId": c.GetId(), "principal": c.GetPrincipal(), "model": c.GetModel(), "tool": c.GetTool(),
				"cost": c.GetCost(), "held": c.GetHeld(), "providerRequestId": c.GetProviderRequestId(),
			},
		}
	case *pb.Event_RunPaused:
		p := kind.RunPaused
		a = &alert{
			Type: config.AlertPause, Summary: fmt.Sprintf("run %s has reached its ceiling of %s %s, and waits for a top-up", e.GetRunId(), p.GetBudget(), currency),
			Data: map[string]string{"budget": p.GetBudget(), "needed": p.GetNeeded(), "expires": p.GetExpires().AsTime().Format(time.RFC3339)},
		}
	case *pb.Event_ApprovalRequested:
		r := kind.ApprovalRequested
		a = &alert{
			Type: config.AlertApproval, Summary: fmt.Sprintf("run %s needs an approval for %s", e.GetRunId(), r.GetTool()),
			Data: map[string]string{
				"approvalId": r.GetId(), "nodeId": r.GetNodeId(), "tool": r.GetTool(), "digest": r.GetDigest(),
				"price": r.GetPrice(), "expires": r.GetExpires().AsTime().Format(time.RFC3339),
			},
		}
	default:
		return nil
	}
	a.Timestamp, a.Data["tenant"], a.Data["currency"] = e.GetTime().AsTime(), e.GetTenant(), currency
	if e.GetRunId() != "" {
		a.Data["runId"] = e.GetRunId()
	}
	if cfg.Simulated {
		a.Summary = "[simulated] " + a.Summary
	}
	return a
}
