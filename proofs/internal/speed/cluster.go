package speed

import (
	"context"
	"fmt"
	"syscall"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/client"
	"github.com/stipend-run/stipend/proofs/internal/harness"
	"github.com/stipend-run/stipend/proofs/internal/swarm"
)

// Cluster is the metered runs of [Steps] on three NATS nodes and two replicas of every service. The peers stay on one node, with one copy of their data.
var Cluster = harness.Proof{
	Name: "bench-cluster", Group: "bench", About: "the same, with Stipend as a three-node cluster", Install: engineInstalls, Shares: Steps.Name, Run: benchCluster,
}

func benchCluster(ctx context.Context, r *harness.Report) error {
	s, home, err := newProvider(r)
	if err != nil {
		return err
	}
	cluster, err := swarm.Start(ctx, swarm.Options{
		Binary: r.Arguments.Binary, NATS: swarm.NATSServer, Home: home, Password: "bench", Port: 8000, Environ: testbed.Environ(home),
	})
	if r.Cleanup(func() { cluster.Stop(syscall.SIGKILL) }); err != nil {
		return err
	}
	for _, member := range cluster.Members {
		if s.processes = append(s.processes, member.URL); member.Name == "executor-1" {
			s.Client = client.New(member.URL, testbed.AdminKey)
		}
	}
	if err := s.createKey(ctx); err != nil {
		return err
	}
	c, err := s.newRace(ctx, r, new(disk))
	if err != nil {
		return err
	}
	for _, concurrency := range []int{1, 64} {
		name := fmt.Sprint("model calls, concurrency ", concurrency)
		ratio, _, err := c.heat(ctx, r, name, concurrency, true)
		if err != nil {
			return err
		}
		r.Fact(name+": times the fastest peer", ratio)
	}
	return nil
}
