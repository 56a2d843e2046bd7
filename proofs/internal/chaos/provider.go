package chaos

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/simulator"
)

// The mock's small model, in billionths of a dollar a token.
const inputPrice, outputPrice = 1000, 10_000

var groupMark = regexp.MustCompile(`[0-9a-f]{32}\|`)

// provider answers after a few milliseconds, and keeps its own bill. An unreliable one also times out, cuts streams, sends 429s and over-bills.
type provider struct {
	seed       uint64
	unreliable bool

	mu   sync.Mutex
	bill map[string]billed
}

func (p *provider) reply(r *simulator.Request) simulator.Reply {
	rng := rand.New(rand.NewPCG(p.seed, uint64(r.Number)))
	reply := simulator.Reply{Text: "all done", Input: r.Tokens(), Output: 1 + rng.IntN(r.Cap)}
	if r.Body.Get("tools").Exists() && testbed.Turn(r) == 0 {
		reply.ToolCalls = testbed.Calls("create_reminder", `{"title": "rest", "when": "2030-01-01"}`).ToolCalls
	}
	pause := time.Duration(rng.IntN(20_000)) * time.Microsecond
	switch roll := rng.IntN(10_000); {
	case !p.unreliable:
	case roll < 20:
		pause = time.Hour
	case roll < 120:
		reply.Cut = true
	case roll < 320:
		reply.Status, reply.Header = http.StatusTooManyRequests, http.Header{"Retry-After-Ms": {"5"}}
	case roll < 323:
		reply.Output = 3 * r.Cap
	}
	reply.Before = func(ctx context.Context, piece int) {
		if piece < 0 {
			select {
			case <-time.After(pause):
			case <-ctx.Done():
			}
		}
	}

	entry := billed{group: strings.TrimSuffix(groupMark.FindString(r.Prompt), "|")}
	if reply.Status == 0 {
		entry.cost, entry.excess = int64(reply.Input*inputPrice+reply.Output*outputPrice), int64(max(0, reply.Output-r.Cap)*outputPrice)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.bill[fmt.Sprint("req_", r.Number)] = entry
	return reply
}

func (p *provider) billed() map[string]billed {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.bill)
}
