package harness

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"
)

// isolatedMark is in the environment of a proof that runs in its own network namespace.
const isolatedMark = "PROVE_ISOLATED"

// run runs a proof here, or installs its outside programs and runs it again where they can reach nothing.
func (r *Report) run(ctx context.Context, proof Proof) error {
	if proof.Group == "bench" {
		syscall.Sync() // or what a build or an install has left unwritten holds up an fsync in the middle of a round
	}
	switch r.shares = proof.Shares; {
	case proof.Install == nil:
		return proof.Run(ctx, r)
	case os.Getenv(isolatedMark) != "":
		if err := raiseLoopback(); err != nil {
			return err
		}
		return proof.Run(ctx, r)
	}

	if err := os.MkdirAll(r.Installed(), 0o750); err != nil {
		return err
	}
	for _, install := range proof.Install {
		if err := install(ctx, r.Installed()); err != nil {
			return err
		}
	}
	home, err := r.TempDir()
	if err != nil {
		return err
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	again := exec.CommandContext(ctx, program, append(slices.Clone(os.Args[1:len(os.Args)-1]), proof.Name)...)
	again.Env, again.Stdout, again.Stderr = r.isolatedEnv(home), os.Stdout, os.Stderr
	again.Cancel, again.WaitDelay = func() error { return again.Process.Signal(os.Interrupt) }, time.Minute // so that it ends what it started
	if again.SysProcAttr, err = isolation(); err != nil {
		return err
	}
	_ = os.Remove(r.path())
	ended := again.Run()
	report, err := os.ReadFile(r.path())
	if err != nil {
		return errors.Join(ended, err)
	}
	return json.Unmarshal(report, r)
}
