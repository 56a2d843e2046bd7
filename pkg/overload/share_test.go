package overload_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stipend-run/stipend/pkg/overload"
)

func TestGreedyTenantsLeaveRoomAndEndUpEven(t *testing.T) {
	const limit = 1000
	var shares overload.Shares
	held := make([]int, 5)
	fill := func(tenant int) {
		for shares.Take(fmt.Sprint(tenant), 1, limit, "") == nil {
			held[tenant]++
		}
	}
	if fill(0); held[0] != 800 {
		t.Fatalf("alone, a tenant got %d", held[0])
	}
	// Work ends in proportion to what each has, and each takes all that it can.
	for range 100 {
		for tenant := range held {
			shares.Add(fmt.Sprint(tenant), -held[tenant]/10)
			held[tenant] -= held[tenant] / 10
			fill(tenant)
		}
		if err := shares.Take("modest", 1, limit, ""); err != nil {
			t.Fatalf("beside %v: %v", held, err)
		}
		shares.Add("modest", -1)
	}
	if slices.Max(held)-slices.Min(held) > 10 {
		t.Errorf("the tenants have %v", held)
	}
}
