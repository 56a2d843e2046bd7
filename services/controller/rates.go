package controller

import (
	"fmt"
	"math"
	"time"

	"connectrpc.com/connect/v2"
	"golang.org/x/time/rate"

	"github.com/stipend-run/stipend/pkg/principal"
)

// rateLimits are the accounts' requests_per_minute. They are not money, so they are not journalled, and start full with each new owner.
type rateLimits map[principal.Path]*rate.Limiter

// tooFastError is the cause of a refusal by a rate limit.
type tooFastError struct{ wait time.Duration }

func (e *tooFastError) Error() string { return fmt.Sprintf("try again in %d s", e.seconds()) }

func (e *tooFastError) seconds() int { return int(math.Ceil(e.wait.Seconds())) }

func tooFast(message string, wait time.Duration) error {
	return connect.NewError(connect.CodeResourceExhausted, message).WithCause(&tooFastError{wait})
}

// count counts one request against each account of a full principal, or against none.
func (b *book) count(now time.Time, payer principal.Path) error {
	var due []*rate.Limiter
	for _, account := range payer.Accounts() {
		perMinute := int(b.state.Caps(b.rules(), account).RequestsPerMinute)
		if perMinute == 0 {
			continue
		}
		if limiter := b.rates[account]; limiter == nil || limiter.Burst() != perMinute {
			b.rates[account] = rate.NewLimiter(rate.Limit(perMinute)/60, perMinute)
		}
		if short := 1 - b.rates[account].TokensAt(now); short > 0 {
			cause := &tooFastError{time.Duration(short / float64(perMinute) * float64(time.Minute))}
			return tooFast(fmt.Sprintf("account %s allows %d requests a minute: %v", account, perMinute, cause), cause.wait)
		}
		due = append(due, b.rates[account])
	}
	for _, limiter := range due {
		limiter.AllowN(now, 1)
	}
	return nil
}
