// Package money holds amounts as whole billionths of the currency unit.
//
// Text converts exactly or not at all, and a charge is rounded up once, so
// that no call is free by rounding.
package money

import (
	"fmt"
	"math"
	"math/big"
	"math/bits"
	"regexp"
	"strconv"
	"strings"
)

// Amount is money in billionths of the currency unit.
type Amount int64

const (
	// Unit is one of the currency.
	Unit Amount = 1e9
	// Max is the largest amount that is parsed or priced. Nine of them still fit an int64.
	Max = 1e9 * Unit
	// Unlimited stands for a bound that does not apply. Nothing is added to it.
	Unlimited Amount = math.MaxInt64

	decimals = 9
)

var decimal = regexp.MustCompile(`^(\d{1,40}\.?\d{0,40}|\.\d{1,40})([eE][+-]?\d{1,2})?$`)

// Parse reads a decimal amount, with or without a leading "$".
func Parse(text string) (Amount, error) {
	amount, exact, err := parse(text)
	if err == nil && !exact {
		return 0, fmt.Errorf("%q has more than %d decimal places", text, decimals)
	}
	return amount, err
}

// ParseUp is [Parse] for figures from elsewhere, which it rounds up to a billionth.
func ParseUp(text string) (Amount, error) {
	amount, _, err := parse(text)
	return amount, err
}

func parse(text string) (amount Amount, exact bool, err error) {
	if amount, ok := parsePlain(text); ok {
		return amount, true, nil
	}
	digits := strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(text), "$"))
	if !decimal.MatchString(digits) {
		return 0, false, fmt.Errorf("%.60q is not an amount: write it like 0.50 or 1200, with no sign, comma or unit", text)
	}
	r, _ := new(big.Rat).SetString(digits)
	r.Mul(r, big.NewRat(int64(Unit), 1))
	whole := new(big.Int).Quo(r.Num(), r.Denom())
	if !r.IsInt() {
		whole.Add(whole, big.NewInt(1))
	}
	if !whole.IsInt64() || whole.Int64() > int64(Max) {
		return 0, false, fmt.Errorf("%q is above the largest amount, %v", text, Max)
	}
	return Amount(whole.Int64()), r.IsInt(), nil
}

// parsePlain reads what [Amount.String] writes without allocating: replay does so for every event.
func parsePlain(text string) (Amount, bool) {
	whole, part, _ := strings.Cut(text, ".")
	if whole == "" || len(whole) > decimals || len(part) > decimals {
		return 0, false
	}
	var amount Amount
	for _, digits := range [...]string{whole, part, "000000000"[len(part):]} {
		for _, c := range []byte(digits) {
			if c < '0' || c > '9' {
				return 0, false
			}
			amount = amount*10 + Amount(c-'0')
		}
	}
	return amount, true
}

// Of reads an amount that Stipend wrote itself. The empty string is zero.
// Anything else means that the program is broken, so it panics.
func Of(text string) Amount {
	if text == "" {
		return 0
	}
	digits, negative := strings.CutPrefix(text, "-")
	amount, err := Parse(digits)
	if err != nil {
		panic(err)
	}
	if negative {
		return -amount
	}
	return amount
}

// String gives the API's form: no exponent and no trailing zeros.
func (a Amount) String() string {
	text := make([]byte, 0, 24)
	if a < 0 {
		text, a = append(text, '-'), -a
	}
	text = strconv.AppendInt(text, int64(a/Unit), 10)
	if a%Unit == 0 {
		return string(text)
	}
	point := len(text)
	text = strconv.AppendInt(text, int64(Unit+a%Unit), 10) // the leading 1 keeps the zeros
	text[point] = '.'
	return strings.TrimRight(string(text), "0")
}

// Float is for display and metrics only.
func (a Amount) Float() float64 { return float64(a) / float64(Unit) }

// MarshalText implements [encoding.TextMarshaler].
func (a Amount) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (a *Amount) UnmarshalText(text []byte) (err error) {
	*a, err = Parse(string(text))
	return err
}

// Line is one class of a call's tokens, with its price.
type Line struct {
	Tokens     int64
	PerMillion Amount
}

// Cost adds up lines, and rounds up once.
func Cost(lines ...Line) (Amount, error) {
	const million = 1_000_000
	hi, lo := uint64(0), uint64(million-1)
	for _, line := range lines {
		h, l := bits.Mul64(uint64(line.Tokens), uint64(line.PerMillion))
		sum, carry := bits.Add64(lo, l, 0)
		hi, lo = hi+h+carry, sum
		if line.Tokens < 0 || line.PerMillion < 0 || hi >= million/2 {
			return 0, fmt.Errorf("%d tokens at %v a million are out of range", line.Tokens, line.PerMillion)
		}
	}
	cost, _ := bits.Div64(hi, lo, million)
	if cost > uint64(Max) {
		return 0, fmt.Errorf("the cost is above the largest amount, %v", Max)
	}
	return Amount(cost), nil
}
