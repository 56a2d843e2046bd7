package money_test

import (
	"math/big"
	"strings"
	"testing"

	"github.com/stipend-run/stipend/pkg/money"
)

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"0", "$0.50", " 1200 ", ".5", "1.", "1e-9", "999999999.999999999", "1000000001", "0.0000000001", "-1", "1,5"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		amount, err := money.Parse(text)
		if err != nil {
			return
		}
		exact, ok := new(big.Rat).SetString(strings.TrimSpace(strings.Replace(text, "$", "", 1)))
		if !ok || exact.Cmp(big.NewRat(int64(amount), int64(money.Unit))) != 0 || amount < 0 || amount > money.Max || money.Of(amount.String()) != amount {
			t.Fatalf("%q reads as %v", text, amount)
		}
	})
}
