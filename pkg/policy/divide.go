package policy

import "github.com/stipend-run/stipend/pkg/money"

// Group is the live nodes that ask for one tier.
type Group struct {
	Tier  string
	Nodes int64
	// Weight is the tier's price: what a small call holds on it.
	Weight money.Amount
}

// Divide returns the allowance of each node in each group. Together they never exceed the pool.
func Divide(pool money.Amount, groups []Group) []money.Amount {
	// Bounded weights keep the total within an int64 for any graph that may run.
	weight := func(g Group) int64 { return int64(min(g.Weight, 10_000*money.Unit)) }
	var total int64
	for _, g := range groups {
		total += g.Nodes * weight(g)
	}
	allowances := make([]money.Amount, len(groups))
	for i, g := range groups {
		allowances[i] = money.Share(pool, weight(g), total)
	}
	return allowances
}
