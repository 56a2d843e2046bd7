// Package swarm is a whole cluster of real processes on one machine: three NATS nodes, and two replicas of every service.
package swarm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// layout is the services of each Stipend process.
var layout = []string{"controller", "executor planner judge", "telemetry bridge a2a memory"}

const natsConfig = `server_name: %s
listen: %s
http: %s
jetstream {store_dir: %q, sync_interval: always}
authorization {user: stipend, password: %[5]q}
cluster {name: stipend, listen: %s, authorization {user: route, password: %[5]q}, routes: [%[7]s]}
`

// Options say how a swarm is set up.
type Options struct {
	// Binary is Stipend, and NATS the NATS server. Home has the configuration in config/, and gets every process's data and log.
	Binary, NATS, Home string
	// Password is NATS's, and Environ the whole environment of Stipend's processes.
	Password string
	Environ  []string
	// Port is the first of 20 that are used.
	Port int
	// Network, if set, gives each process a host of its own, which can be cut off.
	Network *Network
}

// Swarm is a running cluster.
type Swarm struct {
	Brokers, Members []*Process
	// NATS is the servers' URLs, with the password.
	NATS string
}

// Process is one program of the swarm, which can be stopped and started again.
type Process struct {
	Name string
	// URL is where a member serves users, or a broker its monitoring. Host is nil without a network.
	URL  string
	Host *Host

	words, environ []string
	health, log    string
	mu             sync.Mutex
	command        *exec.Cmd
	ended          chan struct{}
}

// Start returns once every process is ready. The caller stops the swarm, also after an error.
func Start(ctx context.Context, o Options) (s *Swarm, err error) {
	s, port := new(Swarm), o.Port
	address := func(p *Process) string {
		if port++; p.Host != nil {
			return fmt.Sprint(p.Host.IP, ":", port-1)
		}
		return fmt.Sprint("127.0.0.1:", port-1)
	}
	add := func(list *[]*Process, name, health string) *Process {
		p := &Process{Name: name, health: health, log: filepath.Join(o.Home, name+".log"), environ: o.Environ}
		if o.Network != nil && err == nil {
			p.Host, err = o.Network.Add()
		}
		p.URL, *list = "http://"+address(p), append(*list, p)
		return p
	}
	for replica := range 2 {
		for _, services := range layout {
			add(&s.Members, fmt.Sprint(strings.Fields(services)[0], "-", replica+1), "/readyz").words = append([]string{o.Binary, "serve"}, strings.Fields(services)...)
		}
	}
	var clients, peers, urls, routes, monitors []string
	for n := range 3 {
		p := add(&s.Brokers, fmt.Sprint("nats-", n+1), "/healthz")
		clients, peers, monitors = append(clients, address(p)), append(peers, address(p)), append(monitors, p.URL)
		urls, routes = append(urls, "nats://stipend:"+o.Password+"@"+clients[n]), append(routes, `"nats://route:`+o.Password+"@"+peers[n]+`"`)
	}
	s.NATS = strings.Join(urls, ",")
	for n, p := range s.Brokers {
		path := filepath.Join(o.Home, p.Name+".conf")
		config := fmt.Sprintf(natsConfig, p.Name, clients[n], strings.TrimPrefix(p.URL, "http://"), filepath.Join(o.Home, p.Name), o.Password, peers[n], strings.Join(routes, ", "))
		if p.words, p.environ = []string{o.NATS, "--config", path}, []string{}; err == nil {
			err = os.WriteFile(path, []byte(config), 0o600)
		}
	}
	for _, p := range s.Members {
		p.environ = slices.Concat(p.environ, []string{"STIPEND_NATS=" + s.NATS})
		p.words = append(p.words, "--config", filepath.Join(o.Home, "config"), "--data", filepath.Join(o.Home, p.Name),
			"--listen", strings.TrimPrefix(p.URL, "http://"), "--nats-monitor", strings.Join(monitors, ","))
	}
	for _, group := range [][]*Process{s.Brokers, s.Members} {
		for _, p := range group {
			if err == nil {
				err = p.Start()
			}
		}
		for _, p := range group {
			if err == nil {
				err = p.Await(ctx)
			}
		}
	}
	return s, err
}

// All lists the brokers and the members.
func (s *Swarm) All() []*Process {
	return slices.Concat(s.Brokers, s.Members)
}

// Stop sends a signal to the members and then to the brokers, and waits for them.
func (s *Swarm) Stop(signal syscall.Signal) {
	for _, group := range [][]*Process{s.Members, s.Brokers} {
		var stopping sync.WaitGroup
		for _, p := range group {
			stopping.Go(func() { p.Stop(signal) })
		}
		stopping.Wait()
	}
}

// Start starts the process, on the data that it had.
func (p *Process) Start() error {
	log, err := os.OpenFile(p.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	command, ended := exec.CommandContext(context.Background(), p.words[0], p.words[1:]...), make(chan struct{})
	command.Env, command.Stdout, command.Stderr = p.environ, log, log
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // a terminal's Ctrl-C must not stop NATS first
	if err := p.Host.Do(command.Start); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.command, p.ended = command, ended
	go func() {
		_ = command.Wait() // its log says how it ended
		close(ended)
	}()
	return nil
}

// Ready asks the process once.
func (p *Process) Ready(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	_, err := harness.Get(ctx, p.URL+p.health, "")
	return err
}

// Await returns once the process is ready.
func (p *Process) Await(ctx context.Context) error {
	_, err := backoff.Retry(ctx, func() (bool, error) {
		if !p.Running() {
			return false, backoff.Permanent(errors.New("it has ended"))
		}
		return true, p.Ready(ctx)
	}, backoff.WithBackOff(backoff.NewConstantBackOff(50*time.Millisecond)), backoff.WithMaxElapsedTime(90*time.Second))
	if err != nil {
		log, _ := os.ReadFile(p.log)
		return fmt.Errorf("%s is not ready: %w\n%s", p.Name, err, log[max(0, len(log)-1500):])
	}
	return nil
}

// Running reports whether the process has been started, and has not ended.
func (p *Process) Running() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-p.ended:
		return false
	default:
		return p.command != nil
	}
}

// Signal sends a signal, and returns a channel that is closed when the process has ended.
func (p *Process) Signal(signal syscall.Signal) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.command == nil {
		return nil
	}
	_ = p.command.Process.Signal(signal) // it may have ended
	return p.ended
}

// Stop sends a signal, and waits for the process to end.
func (p *Process) Stop(signal syscall.Signal) {
	if ended := p.Signal(signal); ended != nil {
		<-ended
	}
}

// Logged counts the lines of the process's log, over all its starts, that have some text.
func (p *Process) Logged(text string) int {
	log, _ := os.ReadFile(p.log)
	return strings.Count(string(log), text)
}
