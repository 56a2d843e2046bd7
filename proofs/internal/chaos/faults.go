package chaos

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/stipend-run/stipend/proofs/internal/swarm"
)

// fault harms a process until the returned function is called.
type fault func(*stage, *swarm.Process) (heal func() error, err error)

var faults = map[string]fault{
	"kill": func(_ *stage, p *swarm.Process) (func() error, error) {
		p.Stop(syscall.SIGKILL)
		return p.Start, nil
	},
	"freeze": func(_ *stage, p *swarm.Process) (func() error, error) {
		p.Signal(syscall.SIGSTOP)
		return func() error { p.Signal(syscall.SIGCONT); return nil }, nil
	},
	"partition": func(s *stage, p *swarm.Process) (func() error, error) {
		return p.Host.Cut(append(addresses(s.All(), p), swarm.Gateway)...)
	},
	// A member that is cut off from NATS still has clients and a provider. A broker that is cut off from the others still has clients.
	"partition from NATS": func(s *stage, p *swarm.Process) (func() error, error) { return p.Host.Cut(addresses(s.Brokers, p)...) },
}

func addresses(processes []*swarm.Process, but *swarm.Process) (ips []net.IP) {
	for _, p := range processes {
		if p != but {
			ips = append(ips, p.Host.IP)
		}
	}
	return ips
}

// harm has one fault after another befall some processes, until there have been enough. Half of them outlast a lease.
func (s *stage) harm(ctx context.Context, rng *rand.Rand, victims []*swarm.Process, rest time.Duration, enough func(kind string) bool) error {
	kinds := slices.Sorted(maps.Keys(faults))
	for {
		kind, victim := kinds[rng.IntN(len(kinds))], victims[rng.IntN(len(victims))]
		if ctx.Err() != nil || enough(kind+" of "+strings.TrimRight(victim.Name, "-123")) {
			return ctx.Err()
		}
		heal, err := faults[kind](s, victim)
		if err != nil {
			return err
		}
		lasts := time.Duration(rng.Int64N(int64(time.Second)))
		if rng.IntN(2) == 0 {
			lasts += 3500 * time.Millisecond
		}
		time.Sleep(lasts)
		if err := heal(); err != nil {
			return err
		}
		if time.Sleep(time.Duration(rng.Int64N(int64(2 * rest)))); !victim.Running() { // as a supervisor would, if it gave up on NATS
			err = victim.Start()
		}
		if err != nil {
			return err
		}
	}
}

// mend returns once every process is ready.
func (s *stage) mend(ctx context.Context) (err error) {
	for _, p := range s.All() {
		if !p.Running() {
			err = errors.Join(err, p.Start())
		}
		err = errors.Join(err, p.Await(ctx))
	}
	return err
}
