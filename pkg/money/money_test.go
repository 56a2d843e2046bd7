package money_test

import (
	"math/big"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stipend-run/stipend/pkg/money"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"0": "0", "0.50": "0.5", "$0.50": "0.5", "$ 12": "12", ".5": "0.5", "5.": "5", "007": "7",
		"1e-3": "0.001", "0.000000001": "0.000000001", "0.1000000000": "0.1", "1000000000": "1000000000",
		"0.0000000001": "decimal places", "1000000001": "largest", "1e99": "largest",
		"": "not an amount", "-1": "not an amount", "0,50": "not an amount", "1,000": "not an amount",
		"NaN": "not an amount", "1/2": "not an amount", "0x10": "not an amount", "1.2.3": "not an amount",
	} {
		amount, err := money.Parse(text)
		if err == nil && amount.String() != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%q) = %v, %v; want %s", text, amount, err, want)
		}
	}
	if got, _ := money.ParseUp("0.041666666666666664"); got.String() != "0.041666667" {
		t.Errorf("ParseUp = %v", got)
	}
}

func TestTextRoundTrips(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	for range 10_000 {
		amount := money.Amount(rng.Int64N(int64(money.Max))>>rng.IntN(60)) * money.Amount(1-2*rng.IntN(2))
		if got := money.Of(amount.String()); got != amount {
			t.Fatalf("%d came back as %d through %q", amount, got, amount)
		}
	}
}

func TestCostIsTheExactSumRoundedUp(t *testing.T) {
	for seed := range uint64(5000) {
		rng := rand.New(rand.NewPCG(seed, 0))
		lines, sum := make([]money.Line, 1+rng.IntN(4)), big.NewInt(999_999)
		for i := range lines {
			lines[i] = money.Line{Tokens: rng.Int64() >> (20 + rng.IntN(43)), PerMillion: money.Amount(rng.Int64() >> rng.IntN(63))}
			sum.Add(sum, new(big.Int).Mul(big.NewInt(lines[i].Tokens), big.NewInt(int64(lines[i].PerMillion))))
		}
		want := sum.Quo(sum, big.NewInt(1e6))
		got, err := money.Cost(lines...)
		if fits := want.Cmp(big.NewInt(int64(money.Max))) <= 0; fits != (err == nil) || fits && int64(got) != want.Int64() {
			t.Fatalf("seed %d: got %d, %v; want %v", seed, got, err, want)
		}
	}
}

func TestFraction(t *testing.T) {
	var f money.Fraction
	if err := f.UnmarshalText([]byte("20%")); err != nil || f.Of(money.Unit).String() != "0.2" {
		t.Errorf("20%% of 1 = %v, %v", f.Of(money.Unit), err)
	}
	if down, up := f.Of(1), f.OfUp(1); down != 0 || up != 1 {
		t.Errorf("a fifth of a billionth rounds to %d and %d", down, up)
	}
	if err := f.UnmarshalText([]byte("$1")); err == nil {
		t.Error("an amount passed as a fraction")
	}
}
