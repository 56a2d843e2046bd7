package speed

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// disk is the machine's disk, with some time added to each fsync.
type disk struct {
	added time.Duration
	// logs has a file for each contender on a slowed disk, with a line for each fsync.
	logs map[string]string
}

// on returns a program that is the given one on this disk, with the same process id. A seccomp filter leaves its other system calls at full speed.
func (d *disk) on(r *harness.Report, contender, program string) (string, error) {
	if d.added == 0 {
		return program, nil
	}
	dir, err := r.TempDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "slowed")
	d.logs[contender] = path + ".log"
	script := fmt.Sprintf("#!/bin/sh\nexec strace -D -f -qq --seccomp-bpf -o \"$0.log\" -e signal=none -e trace=fsync,fdatasync "+
		"-e inject=fsync,fdatasync:delay_exit=%d %q \"$@\"\n", d.added.Microseconds(), program)
	return path, os.WriteFile(path, []byte(script), 0o700) //nolint:gosec // it is a program
}

// delayed counts a contender's fsyncs so far.
func (d *disk) delayed(contender string) int {
	log, _ := os.ReadFile(d.logs[contender])
	return bytes.Count(log, []byte("(DELAYED)"))
}
