package provider

import (
	"cmp"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
)

// Price works out what a reply with usage cost, at the rates of the time when
// it was held. It fills in the charge's usage, fees and price version.
func (r *Request) Price(cfg *config.Config, asked *config.Model, reply *Reply, at time.Time, charge *pb.Charge) (money.Amount, error) {
	provider := asked.Provider
	model := answering(cfg, asked, reply.Model)
	var cost, fees money.Amount
	charge.Usage = reply.Usage
	for i, pass := range append([]Pass{{Usage: reply.Usage}}, reply.Passes...) {
		price := answering(cfg, model, pass.Model).Price
		rates, err := price.At(at, standard(cmp.Or(reply.ServiceTier, r.tier(provider))))
		if err != nil { // a tier with no price of its own, such as committed capacity
			rates, _ = price.At(at, r.tier(provider))
		}
		rates.Scale(cmp.Or(provider.Regions[reply.region], money.Whole))
		passCost, passFees, err := rates.Cost(pass.Usage)
		if err != nil {
			return 0, err
		}
		if cost, fees = min(cost+passCost, money.Max), min(fees+passFees, money.Max); i > 0 {
			charge.Usage = addUsage(charge.GetUsage(), pass.Usage)
		}
	}
	charge.Fees, charge.PriceVersion = fees.String(), model.Price.Version
	// Providers report dollars. One that is not known to report its whole charge is believed only when it asks for more.
	if reply.reported && cfg.Pricing.Currency == "USD" && (provider.ReportsCost || reply.cost > cost) {
		cost, charge.PriceVersion, charge.Fees = reply.cost, "provider", min(fees, reply.cost).String()
	}
	return cost, nil
}

// answering returns the model that a provider named, if it has a price of its own.
// A dated name of the model that was asked for keeps that model's overrides.
func answering(cfg *config.Config, asked *config.Model, id string) *config.Model {
	if id = strings.TrimPrefix(id, "models/"); id == "" || id == asked.ID {
		return asked
	}
	other, err := cfg.Model(asked.Provider.Name+"/"+id, "")
	if err != nil || other.Price.Override == nil && other.Price.Entry == asked.Price.Entry {
		return asked
	}
	// A price that was set for a name the table does not know also covers that name's versions.
	if other.Price.Override == nil && asked.Price.Entry == "" && strings.HasPrefix(id, asked.ID) {
		return asked
	}
	return other
}

func addUsage(total, more *pb.Usage) *pb.Usage {
	total = proto.CloneOf(total)
	sum := total.ProtoReflect()
	more.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		sum.Set(field, protoreflect.ValueOfInt32(int32(min(sum.Get(field).Int()+value.Int(), 1<<30-1))))
		return true
	})
	return total
}
