package controller

import (
	"math/rand"
	"reflect"
	"testing"
	"testing/quick"

	"github.com/stipend-run/stipend/pkg/ledger"
)

// A field that the wire left out would be decided on in one process, and ignored in a cluster.
func TestAnAttemptCrossesTheWireWhole(t *testing.T) {
	if err := quick.Check(func(a ledger.Attempt) bool {
		a.Waited = false // the lane's owner keeps this for itself
		return len(a.Offers) == 0 || len(a.Groups) == 0 || reflect.DeepEqual(attemptFromWire(attemptToWire(&a)), &a)
	}, &quick.Config{Rand: rand.New(rand.NewSource(1)), MaxCount: 20}); err != nil {
		t.Errorf("%.300s", err)
	}
}
