package money

import (
	"fmt"
	"math/bits"
	"strings"
)

// Fraction is an exact ratio, in billionths.
type Fraction int64

// Whole is the fraction 1.
const Whole = Fraction(Unit)

// Of returns that fraction of a, rounded down, and at most [Max].
func (f Fraction) Of(a Amount) Amount { return scale(a, uint64(f), uint64(Whole), 0) }

// OfUp is [Fraction.Of], rounded up.
func (f Fraction) OfUp(a Amount) Amount { return scale(a, uint64(f), uint64(Whole), uint64(Whole)-1) }

// Share returns part/total of a, rounded down. A total of zero has no shares.
func Share(a Amount, part, total int64) Amount {
	if total == 0 {
		return 0
	}
	return scale(a, uint64(part), uint64(total), 0)
}

func scale(a Amount, by, over, bias uint64) Amount {
	hi, lo := bits.Mul64(uint64(max(a, 0)), by)
	lo, carry := bits.Add64(lo, bias, 0)
	if hi+carry >= over {
		return Max
	}
	q, _ := bits.Div64(hi+carry, lo, over)
	return Amount(min(q, uint64(Max)))
}

func (f Fraction) String() string { return Amount(f).String() }

// MarshalText implements [encoding.TextMarshaler].
func (f Fraction) MarshalText() ([]byte, error) { return []byte(f.String()), nil }

// UnmarshalText reads "0.2" or "20%".
func (f *Fraction) UnmarshalText(text []byte) error {
	digits, percent := strings.CutSuffix(strings.TrimSpace(string(text)), "%")
	value, err := Parse(digits)
	if err != nil || strings.Contains(digits, "$") {
		return fmt.Errorf("%.60q is not a fraction: write it like 0.2 or 20%%", text)
	}
	if percent {
		value /= 100
	}
	*f = Fraction(value)
	return nil
}

// Float is for comparing with measures that are not money.
func (f Fraction) Float() float64 { return float64(f) / float64(Whole) }
