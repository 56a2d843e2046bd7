package swarm

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// NATSServer is built by the Makefile, from the version that Stipend embeds.
var NATSServer = harness.Source("../bin/tools/nats-server")

// Local is `make cluster`: a swarm on loopback to try things on, until Ctrl-C. Its data goes with it.
var Local = harness.Proof{Name: "cluster", Group: "local", About: "three NATS nodes and two replicas of every service, until Ctrl-C", Run: local}

func local(ctx context.Context, r *harness.Report) error {
	home, err := r.TempDir()
	if err != nil {
		return err
	}
	if dir := filepath.Join(home, "config"); r.Arguments.Config != "" {
		err = os.CopyFS(dir, os.DirFS(r.Arguments.Config))
	} else {
		err = os.Mkdir(dir, 0o750)
	}
	if err != nil {
		return err
	}
	key := "stp_" + rand.Text()
	s, err := Start(ctx, Options{
		Binary: r.Arguments.Binary, NATS: NATSServer, Home: home, Password: "p" + rand.Text(), Port: 8120, Environ: append(os.Environ(), "STIPEND_ADMIN_KEY="+key),
	})
	if r.Cleanup(func() { s.Stop(syscall.SIGTERM) }); err != nil {
		return err
	}
	started, err := client.New(s.Members[0].URL, key).Runs.StartRun(ctx, &pb.StartRunRequest{Prompt: r.Arguments.Task, Budget: "0", Wait: true})
	if r.Check("a run on no budget goes through the cluster", err == nil, "%v %v", started.GetRun().GetState(), err); err != nil {
		return nil
	}
	for _, p := range s.All() {
		fmt.Printf("  %-13s pid %-7d %s  %s\n", p.Name, p.command.Process.Pid, p.URL, strings.Join(p.words[1:slices.Index(p.words, "--config")], " "))
	}
	fmt.Printf("\nAny member takes any request. Logs and data are in %s, until Ctrl-C.\n  export STIPEND_URL=%s STIPEND_KEY=%s\n", home, s.Members[0].URL, key)
	<-ctx.Done()
	return nil
}
