// Package packaging checks what users install, and the commands and recipes that the docs give them.
package packaging

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// repository is the root of the clone.
var repository = harness.Source("..")

// shell runs a bash script in a folder, and stops it at the first failure. $REPO is the clone.
func shell(ctx context.Context, dir, script string, environ ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Minute) // enough for a build from a cold cache
	defer cancel()
	command := exec.CommandContext(ctx, "bash", "-euo", "pipefail", "-c", script)
	command.Dir, command.WaitDelay = dir, time.Second
	command.Env = append(append(os.Environ(), "REPO="+repository), environ...)
	output, err := command.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%w\n%s", err, output)
	}
	return string(output), err
}

// afresh is an install step that runs every time, because it installs this tree's own code.
func afresh(script string) harness.Install {
	return func(ctx context.Context, dir string) error {
		_, err := shell(ctx, dir, script)
		return err
	}
}

// clientOf is the environment of a server's client.
func clientOf(p *testbed.Process, more ...string) []string {
	return append(more, "STIPEND_URL="+p.URL, "STIPEND_KEY="+testbed.AdminKey)
}

// asShipped starts the binary with no configuration, so on the built-in simulator.
func asShipped(ctx context.Context, r *harness.Report) (p *testbed.Process, home string, err error) {
	if home, err = r.TempDir(); err == nil {
		err = testbed.Files{}.Write(home + "/config")
	}
	if err == nil {
		p, err = r.Up(ctx, home)
	}
	return p, home, err
}

// detail is what a check shows: the error, or else a summary.
func detail(err error, summary string) string {
	if err != nil {
		return err.Error()
	}
	return summary
}
