package controller

import (
	"fmt"
	"math"
	"sync"
	"time"

	"connectrpc.com/connect/v2"
	"golang.org/x/time/rate"

	"github.com/stipend-run/stipend/pkg/principal"
)

// rateLimits are the accounts' requests_per_minute. They are not money, so they are not journalled, and start full after a restart.
type rateLimits struct {
	mu       sync.Mutex
	limiters map[principal.Path]*rate.Limiter
}

// tooFastError is the cause of a refusal by a rate limit.
type tooFastError struct{ wait time.Duration }

func (e *tooFastError) Error() string { return fmt.Sprintf("try again in %d s", e.seconds()) }

func (e *tooFastError) seconds() int { return int(math.Ceil(e.wait.Seconds())) }

// take counts one request against each account of a full principal, or against none. The caller holds the book's lock.
func (r *rateLimits) take(now time.Time, b *book, payer principal.Path) error {
	var due []*rate.Limiter
	for _, account := range payer.Accounts() {
		perMinute := int(b.state.Caps(b.rules(), account).RequestsPerMinute)
		if perMinute == 0 {
			continue
		}
		limiter := r.limiter(account, perMinute)
		if short := 1 - limiter.TokensAt(now); short > 0 {
			cause := &tooFastError{time.Duration(short / float64(perMinute) * float64(time.Minute))}
			return connect.Errorf(connect.CodeResourceExhausted, "account %s allows %d requests a minute: %v", account, perMinute, cause).WithCause(cause)
		}
		due = append(due, limiter)
	}
	for _, limiter := range due {
		limiter.AllowN(now, 1)
	}
	return nil
}

func (r *rateLimits) limiter(account principal.Path, perMinute int) *rate.Limiter {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.limiters == nil {
		r.limiters = map[principal.Path]*rate.Limiter{}
	}
	if limiter := r.limiters[account]; limiter == nil || limiter.Burst() != perMinute {
		r.limiters[account] = rate.NewLimiter(rate.Limit(perMinute)/60, perMinute)
	}
	return r.limiters[account]
}
