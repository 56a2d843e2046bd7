package testbed

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/stipend-run/stipend/pkg/client"
)

// Process is a `stipend up` of the built binary.
type Process struct {
	*client.Client
	Pid int

	command *exec.Cmd
	ended   chan struct{}
	mu      sync.Mutex
	log     strings.Builder
	logged  *sync.Cond
}

// Environ is a clean environment with a home folder, [Env] and some more variables.
func Environ(home string, more ...string) []string {
	environ := []string{"HOME=" + home, "PATH=" + os.Getenv("PATH")}
	for name, value := range Env {
		environ = append(environ, name+"="+value)
	}
	return append(environ, more...)
}

// Up serves home/config and home/data on a free port, and returns once it is ready. Args are added to the command.
func Up(ctx context.Context, binary, home string, environ []string, args ...string) (*Process, error) {
	p := &Process{ended: make(chan struct{}), command: exec.CommandContext(ctx, binary, append([]string{
		"up", "--config", filepath.Join(home, "config"), "--data", filepath.Join(home, "data"), "--listen", "127.0.0.1:0", "--log-json",
	}, args...)...)}
	p.logged, p.command.Env = sync.NewCond(&p.mu), Environ(home, environ...)
	stderr, err := p.command.StderrPipe()
	if err == nil {
		err = p.command.Start()
	}
	if err != nil {
		return nil, err
	}
	p.Pid = p.command.Process.Pid
	go func() {
		lines := bufio.NewScanner(stderr)
		for lines.Buffer(nil, 1<<24); lines.Scan(); {
			p.note(lines.Text() + "\n")
		}
		_ = p.command.Wait() // the state says how it ended
		close(p.ended)
		p.note("")
	}()
	var ready struct{ URL string }
	if err := json.Unmarshal([]byte(p.Await(`"msg":"ready"`)), &ready); err != nil {
		return nil, fmt.Errorf("stipend up did not become ready:\n%s", p.Log())
	}
	p.Client = client.New(ready.URL, AdminKey)
	return p, nil
}

func (p *Process) note(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.log.WriteString(text)
	p.logged.Broadcast()
}

// Log is what the process has logged.
func (p *Process) Log() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.String()
}

// Await returns the first log line with some text, once there is one, or "" if the process ends without.
func (p *Process) Await(text string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		for line := range strings.Lines(p.log.String()) {
			if strings.Contains(line, text) {
				return line
			}
		}
		select {
		case <-p.ended:
			return ""
		default:
			p.logged.Wait()
		}
	}
}

// Signal sends a signal.
func (p *Process) Signal(signal os.Signal) { _ = p.command.Process.Signal(signal) }

// Wait returns the exit code.
func (p *Process) Wait() int {
	<-p.ended
	return p.command.ProcessState.ExitCode()
}

// Kill is kill -9.
func (p *Process) Kill() {
	p.Signal(os.Kill)
	p.Wait()
}

// Stop is SIGTERM. It returns the exit code.
func (p *Process) Stop() int {
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}
