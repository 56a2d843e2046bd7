package speed

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// Series is one figure in each round. It prints as its median, with the lowest and the highest.
type Series []float64

// Median needs at least one round.
func (s Series) Median() float64 { return slices.Sorted(slices.Values(s))[len(s)/2] }

// Over divides round by round, so that what slowed both in one round cancels out.
func (s Series) Over(other Series) Series {
	return s.each(func(i int) float64 { return s[i] / other[i] })
}

// Minus subtracts round by round.
func (s Series) Minus(other Series) Series {
	return s.each(func(i int) float64 { return s[i] - other[i] })
}

// Times scales every round.
func (s Series) Times(factor float64) Series {
	return s.each(func(i int) float64 { return s[i] * factor })
}

func (s Series) each(figure func(round int) float64) Series {
	made := make(Series, len(s))
	for i := range made {
		made[i] = figure(i)
	}
	return made
}

// MarshalText implements [encoding.TextMarshaler].
func (s Series) MarshalText() ([]byte, error) {
	short := func(figure float64) string {
		if math.Abs(figure) >= 100 {
			return strconv.FormatFloat(figure, 'f', 0, 64)
		}
		return strconv.FormatFloat(figure, 'g', 3, 64)
	}
	if len(s) == 1 {
		return []byte(short(s[0])), nil
	}
	return fmt.Appendf(nil, "%s (%s to %s)", short(s.Median()), short(slices.Min(s)), short(slices.Max(s))), nil
}

// atLeast records a figure beside its target. A benchmark fails only on a wrong result, since speed depends on the machine.
func atLeast(r *harness.Report, name string, got Series, want float64) {
	r.Fact(name, map[string]any{"got": got, "target": fmt.Sprint(want, " or more"), "met": got.Median() >= want})
}

// under is [atLeast] for a figure that is to be low.
func under(r *harness.Report, name string, got Series, want float64) {
	r.Fact(name, map[string]any{"got": got, "target": fmt.Sprint("under ", want), "met": got.Median() < want})
}
