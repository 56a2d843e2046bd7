// Package deploy checks the files under deploy/ as far as that goes without a container engine.
package deploy

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// The password would be a number, if NATS were given it without quotes.
const password, metricsKey = "1e5f00d", "test-metrics-key"

// Files has the ports to itself, in the check's own network.
var Files = harness.Proof{
	Name: "deploy", Group: "interop", About: "Compose's cluster runs as processes under a real Prometheus; the Helm chart and the systemd unit are valid",
	Install: []harness.Install{harness.Conda("docker-compose=5", "kubernetes-helm=4", "prometheus=2")},
	Run: func(ctx context.Context, r *harness.Report) error {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
		defer cancel()
		for _, check := range []func(context.Context, *harness.Report) error{checkUnit, checkChart, checkCompose} {
			if err := check(ctx, r); err != nil {
				return err
			}
		}
		return nil
	},
}

func source(path string) string { return harness.Source(filepath.Join("../deploy", path)) }

// output runs a program with some more variables.
func output(ctx context.Context, environ []string, words ...string) (string, error) {
	var stderr bytes.Buffer
	command := exec.CommandContext(ctx, words[0], words[1:]...)
	command.Env, command.Stderr = append(os.Environ(), environ...), &stderr
	stdout, err := command.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", words[0], err, stdout, &stderr)
	}
	return string(stdout), err
}

// start runs a program until the proof is over, and prints its log if the proof has failed by then.
func start(r *harness.Report, environ []string, words ...string) (*os.Process, error) {
	var log bytes.Buffer
	command := exec.CommandContext(context.Background(), words[0], words[1:]...)
	command.Env, command.Stderr = environ, &log
	if err := command.Start(); err != nil {
		return nil, err
	}
	r.Cleanup(func() {
		_ = command.Process.Kill()
		if _ = command.Wait(); !r.OK {
			fmt.Printf("%s\n%s", strings.Join(words, " "), log.Bytes()[max(0, log.Len()-2000):])
		}
	})
	return command.Process, nil
}

// eventually repeats a try until it succeeds, for a minute at most.
func eventually(ctx context.Context, try func() error) error {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
		if err := try(); err == nil || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
	}
}

func awaitReady(ctx context.Context, url string) error {
	return eventually(ctx, func() error {
		_, err := harness.Get(ctx, url, "")
		return err
	})
}

// checkServes checks that some command lines, between them, run every service that the binary has.
func checkServes(ctx context.Context, r *harness.Report, what string, words []string) error {
	listed, err := output(ctx, nil, r.Arguments.Binary, "__complete", "serve", "")
	services := slices.DeleteFunc(strings.Split(listed, "\n"), func(line string) bool { return line == "all" || line == "" || line[0] == ':' || line[0] == '-' })
	missing := slices.DeleteFunc(slices.Clone(services), func(name string) bool { return slices.Contains(words, name) })
	r.Check(what+" runs every service", len(services) > 0 && len(missing) == 0, "%d services, missing %v", len(services), missing)
	return err
}

func checkUnit(ctx context.Context, r *harness.Report) error {
	if _, err := exec.LookPath("systemd-analyze"); err != nil {
		r.Fact("systemd", "not checked: this machine has no systemd-analyze")
		return nil //nolint:nilerr // only a machine with systemd has it
	}
	dir, err := r.TempDir()
	if err != nil {
		return err
	}
	unit, err := os.ReadFile(source("systemd/stipend.service"))
	if err == nil {
		err = testbed.Files{"stipend.service": strings.ReplaceAll(string(unit), "/usr/local/bin/stipend", r.Arguments.Binary)}.Write(dir)
	}
	if err != nil {
		return err
	}
	// It only warns of a setting that it does not know.
	said, err := exec.CommandContext(ctx, "systemd-analyze", "verify", filepath.Join(dir, "stipend.service")).CombinedOutput()
	r.Check("systemd finds no fault in the unit", err == nil && !bytes.Contains(said, []byte("stipend.service")), "%q", said)
	return nil
}
