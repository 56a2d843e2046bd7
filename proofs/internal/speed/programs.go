package speed

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// launch starts an outside program in a folder of its own, and returns once ready succeeds. The program and
// its children end with the benchmark. That has a network of its own, so fixed ports are free.
func launch(ctx context.Context, r *harness.Report, ready Work, environ []string, words ...string) error {
	home, err := r.TempDir()
	if err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(home, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	command := exec.CommandContext(ctx, words[0], words[1:]...)
	command.Dir, command.Env, command.Stdout, command.Stderr = home, slices.Concat(os.Environ(), environ), log, log
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := command.Start(); err != nil {
		return err
	}
	life, ended := context.WithCancel(ctx)
	go func() { _ = command.Wait(); ended() }()
	r.Cleanup(func() {
		_ = syscall.Kill(-command.Process.Pid, syscall.SIGQUIT) // on which PostgreSQL too ends its children, at once
		select {
		case <-life.Done():
		case <-time.After(time.Second):
		}
		_ = syscall.Kill(-command.Process.Pid, syscall.SIGKILL)
	})
	_, err = backoff.Retry(life, func() (bool, error) {
		attempt, cancel := context.WithTimeout(life, 20*time.Second)
		defer cancel()
		return true, ready(attempt)
	}, backoff.WithBackOff(backoff.NewConstantBackOff(100*time.Millisecond)), backoff.WithMaxElapsedTime(3*time.Minute))
	if err != nil {
		text, _ := os.ReadFile(log.Name())
		return fmt.Errorf("%s is not ready: %w\n%s", strings.Join(words, " "), err, text[max(0, len(text)-2000):])
	}
	return nil
}

// post is one request with a JSON body, read to its end. The reply must have the text want.
func post(url string, header http.Header, body []byte, want string) Work {
	transport := pooled()
	header.Set("Content-Type", "application/json")
	return func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
		if err != nil {
			return err
		}
		request.Header = header
		response, err := transport.RoundTrip(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		var reply bytes.Buffer
		if _, err := io.CopyN(&reply, response.Body, 1); err == nil && strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream") {
			firstToken(ctx)
		}
		if _, err = reply.ReadFrom(response.Body); err != nil {
			return fmt.Errorf("%s: %w", url, err)
		} else if response.StatusCode >= 300 || !bytes.Contains(reply.Bytes(), []byte(want)) {
			err = fmt.Errorf("%s: HTTP %d: %.300s", url, response.StatusCode, &reply)
		}
		return err
	}
}
