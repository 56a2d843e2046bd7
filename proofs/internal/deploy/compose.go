package deploy

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	natsserver "github.com/nats-io/nats-server/v2/server"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/client"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// service is what Compose makes of one.
type service struct {
	Command     []string
	Environment map[string]string
	Deploy      struct{ Replicas int }
}

// stack is Compose's services as processes, each on a loopback address of its own.
type stack struct {
	*harness.Report
	*client.Client
	home      string
	mock      *testbed.Mock
	gate      *testbed.Gate
	collector *testbed.Collector
	// addresses and processes are each service's replicas.
	addresses map[string][]string
	processes map[string][]*os.Process
}

func checkCompose(ctx context.Context, r *harness.Report) error {
	// Without --no-env-resolution, a providers.env with real keys would be read.
	resolved, err := output(ctx, []string{"NATS_PASSWORD=" + password, "STIPEND_ADMIN_KEY=" + testbed.AdminKey, "STIPEND_METRICS_KEY=" + metricsKey},
		"docker-compose", "--file", source("compose/compose.yaml"), "--env-file", os.DevNull, "config", "--format", "json", "--no-env-resolution")
	var project struct{ Services map[string]service }
	if err == nil {
		err = json.Unmarshal([]byte(resolved), &project)
	}
	if err != nil {
		return err
	}
	s := &stack{Report: r, gate: testbed.NewGate(), collector: testbed.NewCollector(), addresses: map[string][]string{}, processes: map[string][]*os.Process{}}
	s.mock = testbed.NewMock(s.script)
	r.Cleanup(s.mock.Close)
	r.Cleanup(s.collector.Close)
	runtime, err := os.ReadFile(source("compose/config/runtime.yaml"))
	if err != nil {
		return err
	}
	if s.home, err = r.TempDir(); err != nil {
		return err
	}
	files := maps.Clone(troubles)
	files["runtime.yaml"] += string(runtime)
	if err := s.mock.Config(filepath.Join(s.home, "config"), files); err != nil {
		return err
	}
	if err := s.up(ctx, project.Services); err != nil {
		return err
	}
	return s.monitor(ctx)
}

func (s *stack) up(ctx context.Context, services map[string]service) error {
	hosts := strings.NewReplacer("@nats-", "@127.0.1.", "http://jaeger:4318", s.collector.URL)
	names := slices.Sorted(maps.Keys(services))
	for _, name := range names {
		for variable, value := range services[name].Environment {
			services[name].Environment[variable] = hosts.Replace(value)
		}
		if node, ok := strings.CutPrefix(name, "nats-"); ok {
			if err := s.startNATS("127.0.1."+node, services[name].Environment); err != nil {
				return err
			}
		}
	}
	var words, all []string
	for _, name := range names {
		command := services[name].Command
		for i := 0; i < services[name].Deploy.Replicas && slices.Contains(command, "serve"); i++ {
			address := fmt.Sprintf("127.0.2.%d:8113", len(all)+1)
			environ := testbed.Environ(s.home, "STIPEND_CONFIG="+filepath.Join(s.home, "config"), "STIPEND_DATA="+filepath.Join(s.home, address))
			for variable, value := range services[name].Environment {
				environ = append(environ, variable+"="+value)
			}
			process, err := start(s.Report, environ, slices.Concat([]string{s.Arguments.Binary}, command, []string{"--listen", address})...)
			if err != nil {
				return err
			}
			words, all = append(words, command...), append(all, address)
			s.addresses[name], s.processes[name] = append(s.addresses[name], address), append(s.processes[name], process)
		}
	}
	for _, address := range all {
		if err := awaitReady(ctx, "http://"+address+"/readyz"); err != nil {
			return err
		}
	}
	s.Fact("members", len(all))
	s.Client = client.New("http://"+s.addresses["bridge"][0], testbed.AdminKey)
	return checkServes(ctx, s.Report, "Compose", words)
}

func (s *stack) startNATS(host string, environment map[string]string) error {
	o, err := readNATS(s.Report, "Compose's "+environment["NAME"], source("compose/nats.conf"), environment)
	if err != nil {
		return err
	}
	o.Host, o.HTTPHost, o.Cluster.Host, o.StoreDir, o.NoSigs = host, host, host, filepath.Join(s.home, host), true
	server, err := natsserver.NewServer(o)
	if err != nil {
		return err
	}
	server.Start()
	s.Cleanup(server.Shutdown)
	return nil
}
