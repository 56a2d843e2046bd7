// Command prove runs a proof, a benchmark or a group of them against the built binary.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"

	"github.com/stipend-run/stipend/proofs/internal/agents"
	"github.com/stipend-run/stipend/proofs/internal/caching"
	"github.com/stipend-run/stipend/proofs/internal/ceilings"
	"github.com/stipend-run/stipend/proofs/internal/chaos"
	"github.com/stipend-run/stipend/proofs/internal/clients"
	"github.com/stipend-run/stipend/proofs/internal/deploy"
	"github.com/stipend-run/stipend/proofs/internal/endurance"
	"github.com/stipend-run/stipend/proofs/internal/harness"
	"github.com/stipend-run/stipend/proofs/internal/live"
	"github.com/stipend-run/stipend/proofs/internal/packaging"
	"github.com/stipend-run/stipend/proofs/internal/peers"
	"github.com/stipend-run/stipend/proofs/internal/recall"
	"github.com/stipend-run/stipend/proofs/internal/recorded"
	"github.com/stipend-run/stipend/proofs/internal/reports"
	"github.com/stipend-run/stipend/proofs/internal/speed"
	"github.com/stipend-run/stipend/proofs/internal/swarm"
	"github.com/stipend-run/stipend/proofs/internal/traces"
	"github.com/stipend-run/stipend/proofs/internal/watch"
)

var proofs = []harness.Proof{
	ceilings.Value,
	recorded.Cascade,
	ceilings.Every,
	ceilings.Runaway,
	ceilings.Ladder,
	caching.Semantic,
	recall.Search,
	live.Model,
	clients.Exec,
	packaging.API,
	packaging.Recipes,
	packaging.Libraries,
	packaging.Install,
	peers.SDKs,
	peers.Delegation,
	speed.Steps,
	speed.SlowDisk,
	speed.Cluster,
	speed.Start,
	speed.Graphs,
	speed.Long,
	agents.MCP,
	speed.Gateway,
	speed.Holds,
	speed.A2A,
	speed.Clients,
	traces.Export,
	traces.Jaeger,
	deploy.Files,
	reports.Spend,
	watch.Client,
	watch.Console,
	watch.Watchers,
	watch.LargeRun,
	endurance.Backup,
	endurance.Streams,
	endurance.Sizing,
	endurance.Million,
	endurance.Soak,
	chaos.Kills,
	chaos.Frozen,
	chaos.Rolling,
	chaos.Failover,
	chaos.Storm,
	chaos.Squall,
	swarm.Local,
	agents.Kills,
}

func main() {
	speed.ServeProxy()
	var args harness.Arguments
	flag.StringVar(&args.Binary, "binary", "../bin/stipend", "the built binary")
	flag.StringVar(&args.Out, "out", "out", "the folder for reports")
	flag.StringVar(&args.Peers, "peers", "../bin/peers", "the folder that outside programs are installed in")
	flag.StringVar(&args.Task, "task", "Compare SQLite and PostgreSQL for a small team's first service.", "the prompt")
	flag.StringVar(&args.Budget, "budget", "0.02", "the declared ceiling; the others are derived from the ladder")
	flag.StringVar(&args.Principal, "principal", "proofs", "who pays")
	flag.StringVar(&args.Config, "config", "", "a configuration folder: use its providers, and spend real money")
	flag.Uint64Var(&args.Seed, "seed", 1, "the seed of whatever is random")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: prove [flags] PROOF|GROUP")
		for _, proof := range proofs {
			fmt.Fprintf(os.Stderr, "  %-8s %-18s %s\n", proof.Group, proof.Name, proof.About)
		}
		flag.PrintDefaults()
	}
	if flag.Parse(); flag.NArg() != 1 {
		flag.Usage()
		os.Exit(2)
	}
	args.Binary, _ = filepath.Abs(args.Binary)
	args.Peers, _ = filepath.Abs(args.Peers)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	ok, err := harness.Run(ctx, proofs, flag.Arg(0), args)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "prove:", err)
	}
	if !ok || err != nil {
		os.Exit(1)
	}
}
