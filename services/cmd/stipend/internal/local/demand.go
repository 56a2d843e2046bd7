package local

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

const pollEvery = 10 * time.Millisecond

func stateLock(name string) (*flock.Flock, error) {
	dir, err := stateDir()
	return flock.New(filepath.Join(dir, name+".lock")), err
}

// Attend counts this process as a client until it calls leave or ends. A server
// that was started on demand stays for as long as it has one. If such a server is stopping, Attend waits for it to go.
func Attend(ctx context.Context) (leave func(), err error) {
	lock, err := stateLock("clients")
	if err == nil {
		_, err = lock.TryRLockContext(ctx, pollEvery)
	}
	return func() { _ = lock.Close() }, err
}

// Deserted returns once there is no client and idle holds, or the context ends.
// New clients then wait until release is called.
func Deserted(ctx context.Context, idle func() bool) (release func(), err error) {
	lock, err := stateLock("clients")
	for tick := time.Tick(5 * pollEvery); err == nil; {
		var alone bool
		if idle() {
			if alone, err = lock.TryLock(); errors.Is(err, fs.ErrNotExist) { // the folder was removed, so no client can find this server
				alone, err = true, nil
			}
			if alone && idle() {
				return func() { _ = lock.Close() }, nil
			}
			_ = lock.Unlock()
		}
		select {
		case <-tick:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return nil, err
}

// Demand returns the running server, and starts this program with some arguments if there is none. Call [Attend] first.
func Demand(ctx context.Context, args []string) (*Server, error) {
	lock, err := stateLock("starting")
	if err == nil {
		_, err = lock.TryLockContext(ctx, pollEvery)
	}
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if server := Find(""); server != nil {
		return server, nil
	}

	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	log, err := os.OpenFile(filepath.Join(filepath.Dir(lock.Path()), "server.log"), os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	command := exec.CommandContext(context.WithoutCancel(ctx), program, args...)
	command.Stderr, command.SysProcAttr = log, detached()
	if err := command.Start(); err != nil {
		return nil, err
	}
	exited := make(chan struct{})
	go func() {
		_ = command.Wait() // its log says why
		close(exited)
	}()
	for tick := time.Tick(pollEvery); ; {
		if server := Find(""); server != nil {
			return server, nil
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-exited:
			said, _ := os.ReadFile(log.Name())
			return nil, errors.New(strings.TrimSpace(fmt.Sprintf("could not start a local server:\n%s", said)))
		}
	}
}
