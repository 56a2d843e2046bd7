package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/simulator"
)

// onSmallDisk runs the binary with a tmpfs on its data folder, in a mount namespace that ends with it.
const onSmallDisk = `#!/bin/sh
exec unshare -Urm sh -c 'mount -t tmpfs -o size=16m tmpfs "$HOME/data" && exec "$0" "$@"' %q "$@"
`

func TestAFullDiskStopsSpendingAndRecovers(t *testing.T) {
	s, gate := newShell(t), testbed.NewGate()
	data, wrapper := filepath.Join(s.home, "data"), filepath.Join(s.home, "on-small-disk")
	s.must(os.Mkdir(data, 0o700))
	if output, err := exec.CommandContext(s.ctx, "unshare", "-Urm", "mount", "-t", "tmpfs", "tmpfs", data).CombinedOutput(); err != nil {
		t.Skipf("this user cannot mount a tmpfs: %v %s", err, output)
	}
	syscall.ForkLock.RLock() // or a child of another test inherits the open file, which then cannot be run
	err := os.WriteFile(wrapper, fmt.Appendf(nil, onSmallDisk, binary), 0o700)
	syscall.ForkLock.RUnlock()
	s.must(err)
	s.mock = testbed.NewMock(func(*simulator.Request) simulator.Reply {
		return simulator.Reply{Text: strings.Repeat("long ", 4000), Output: 100, Before: gate.Hold} // more than the room in any file's last page
	})
	s.Cleanup(s.mock.Close)
	s.must(s.mock.Config(filepath.Join(s.home, "config"), nil))
	p, err := testbed.Up(s.ctx, wrapper, s.home, nil)
	s.must(err)
	s.Cleanup(p.Kill)
	request := &pb.StartRunRequest{Budget: "1", Graph: testbed.Chain("n", 2, 0)}
	started, err := p.Runs.StartRun(s.ctx, request)
	s.must(err)
	<-gate.Arrived

	filler := fmt.Sprintf("/proc/%d/root%s/filler", p.Pid, data)
	if err := os.WriteFile(filler, make([]byte, 16<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	p.Await("the disk is nearly full")
	if _, err := p.Runs.StartRun(s.ctx, request); connect.CodeOf(err) != connect.CodeUnavailable || !strings.Contains(err.Error(), "disk is nearly full") {
		t.Fatalf("a new run on a full disk: %v", err)
	}
	gate.Open()
	p.Await("the journal takes no writes")
	s.equal("calls while the charge cannot be written", s.mock.Calls(), 1)

	s.must(os.Remove(filler))
	p.Await("the journal takes writes again")
	ended, err := p.Runs.GetRun(s.ctx, &pb.GetRunRequest{RunId: started.GetRun().GetId(), Wait: true})
	s.must(errors.Join(err, testbed.Audit(ended.GetRun())))
	s.equal("the run", ended.GetRun().GetState(), pb.RunState_RUN_STATE_COMPLETED)
	request.Wait = true
	_, err = p.Runs.StartRun(s.ctx, request)
	s.must(err)
	report, err := p.Spend.GetSpend(s.ctx, &pb.GetSpendRequest{})
	s.must(err)
	s.equal("calls, and the report", fmt.Sprint(s.mock.Calls(), " ", report.GetTotal().GetSpent()), "4 "+s.mock.Owed().String())
	s.do("journal verify", 0, s.mock.Owed().String())
	if s.equal("exit code", p.Stop(), 0); strings.Contains(p.Log(), "a projection has stopped") {
		t.Error(p.Log())
	}
}
