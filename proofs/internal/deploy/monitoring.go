package deploy

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/simulator"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

const prometheusAddress = "127.0.0.1:9090"

var (
	// troubles is a configuration under which the alerts have something to say.
	troubles = testbed.Files{
		"runtime.yaml": "retries: {attempts: 1}\noverload: {max_requests: 10}\n", "tiers.yaml": testbed.Flat, "budgets.yaml": "principals: {capped: {day: 0}}",
	}
	metricName = regexp.MustCompile(`\b(stipend|process)_\w+`)
	discovery  = regexp.MustCompile(`(?s)dns_sd_configs:\s+- names: \[(.*?)\].*`)
	variables  = strings.NewReplacer("$tenant", ".*", "$__rate_interval", "5m", "$__range", "5m")
)

func (s *stack) script(r *simulator.Request) simulator.Reply {
	switch {
	case strings.Contains(r.Prompt, "overrun"):
		return simulator.Reply{Output: 2 * r.Cap}
	case strings.Contains(r.Prompt, "unconfirmed"):
		return simulator.Reply{NoUsage: true}
	case strings.Contains(r.Prompt, "slow"):
		return simulator.Reply{Text: "ok", Before: s.gate.Hold}
	}
	return simulator.Reply{Text: "ok", Output: 100}
}

func (s *stack) run(ctx context.Context, tenant string) (*pb.Run, error) {
	graph := testbed.Fan("n", 1, 1000)
	graph.Nodes[0].Input.Prompt = tenant
	started, err := s.Runs.StartRun(ctx, &pb.StartRunRequest{Principal: tenant, Budget: "1", Graph: graph, Wait: true})
	return started.GetRun(), err
}

// startPrometheus uses Compose's configuration, with addresses in place of the names that it would look up.
func (s *stack) startPrometheus(ctx context.Context) error {
	settings, err := os.ReadFile(source("compose/prometheus.yaml"))
	found := discovery.FindSubmatch(settings)
	if found == nil {
		return errors.Join(err, errors.New("prometheus.yaml names no services"))
	}
	var targets []string
	names := strings.Split(string(found[1]), ", ")
	for _, name := range names {
		targets = append(targets, s.addresses[name]...)
	}
	s.Check("Prometheus looks for each of Compose's members", len(names) == len(s.addresses), "%v", names)
	text := strings.NewReplacer("15s", "1s", "/run/secrets", s.home, "alerts.yaml", source("monitoring/alerts.yaml"),
		string(found[0]), "static_configs: [{targets: ['"+strings.Join(targets, "', '")+"']}]\n").Replace(string(settings))
	if err := (testbed.Files{"prometheus.yaml": text, "metrics-key": metricsKey}).Write(s.home); err != nil {
		return err
	}
	if _, err := start(s.Report, os.Environ(), "prometheus", "--config.file", filepath.Join(s.home, "prometheus.yaml"),
		"--storage.tsdb.path", filepath.Join(s.home, "prometheus"), "--web.listen-address", prometheusAddress); err != nil {
		return err
	}
	return s.expect(ctx, "it scrapes every member with the metrics key", `sum(up{job="stipend"})`, float64(len(targets)))
}

func ask(ctx context.Context, path, result string) (gjson.Result, error) {
	body, err := harness.Get(ctx, "http://"+prometheusAddress+"/api/v1/"+path, "")
	return gjson.Get(body, result), err
}

// await waits until a query's first value is good.
func await(ctx context.Context, query string, good func(float64) bool) error {
	return eventually(ctx, func() error {
		value, err := ask(ctx, "query?query="+url.QueryEscape(query), "data.result.0.value.1")
		if err == nil && (!value.Exists() || !good(value.Float())) {
			err = fmt.Errorf("%s is %q", query, value.Str)
		}
		return err
	})
}

func (s *stack) expect(ctx context.Context, what, query string, want float64) error {
	err := await(ctx, query, func(got float64) bool { return math.Abs(got-want) < 1e-9 })
	s.Check(what, err == nil, "%s = %v", query, want)
	return err
}

// cause makes each kind of trouble, and returns a run that had none.
func (s *stack) cause(ctx context.Context) (good *pb.Run, err error) {
	for _, tenant := range []string{"overrun", "unconfirmed", "capped", "acme", "acme"} {
		if good, err = s.run(ctx, tenant); err != nil {
			return nil, err
		}
	}
	var callers errgroup.Group
	for range 20 {
		callers.Go(func() error {
			_, err := s.run(ctx, "slow")
			return err
		})
	}
	err = await(ctx, "stipend_requests_shed_total", func(shed float64) bool { return shed > 0 })
	s.gate.Open()
	_ = callers.Wait() // some were shed
	return good, err
}

func (s *stack) monitor(ctx context.Context) error {
	if err := s.startPrometheus(ctx); err != nil {
		return err
	}
	good, err := s.cause(ctx)
	if err != nil {
		return err
	}
	trace, err := s.Traces.GetTrace(ctx, &pb.GetTraceRequest{RunId: good.GetId()})
	if err == nil {
		_, err = s.collector.Trace(ctx, trace.GetTraceId(), len(trace.GetSpans()))
	}
	s.Check("spans reach the collector", err == nil, "%d of a run", len(trace.GetSpans()))
	settled := slices.DeleteFunc(s.mock.Bill(), func(e simulator.Entry) bool { return strings.Contains(e.Prompt, "unconfirmed") })
	if err := errors.Join(
		s.expect(ctx, "spend over two telemetry replicas is the provider's bill", "sum(stipend_spent_total)", testbed.Price(settled).Float()),
		s.expect(ctx, "and an unconfirmed hold counts once", `sum(stipend_holds_amount{state="unconfirmed"})`, 0.1),
		s.checkQueries(ctx), s.processes["executor"][0].Kill(),
	); err != nil {
		return err
	}
	for _, alert := range []string{"StipendOverrun", "StipendCapRefusesCalls", "StipendUnconfirmedSpend", "StipendMemberDown"} {
		if err := s.expect(ctx, alert+" is raised", `max(ALERTS{alertname="`+alert+`"})`, 1); err != nil {
			return err
		}
	}
	return s.expect(ctx, "and none for what is well", `absent(ALERTS{alertname=~"StipendDown|StipendNoTelemetry|StipendDiskFull|StipendSpendSurge"})`, 1)
}

// checkQueries checks that the rules and the dashboard name only metrics that are served, and that each panel has data.
func (s *stack) checkQueries(ctx context.Context) error {
	dashboard, err := os.ReadFile(source("monitoring/dashboard.json"))
	if err != nil {
		return err
	}
	rules, err := ask(ctx, "rules", "data.groups.#.rules|@flatten")
	if err != nil {
		return err
	}
	unwell := rules.Get(`#(health!="ok")#.name`).Array()
	s.Check("Prometheus evaluates every rule", len(rules.Array()) > 0 && len(unwell) == 0, "%d rules, failing %v", len(rules.Array()), unwell)
	panels := gjson.GetBytes(dashboard, "panels.#.targets.#.expr|@flatten")
	names := slices.Compact(slices.Sorted(slices.Values(metricName.FindAllString(rules.Get("#.query").Raw+string(dashboard), -1))))
	anything := func(float64) bool { return true }
	for _, name := range names {
		err = errors.Join(err, await(ctx, name, anything))
	}
	s.Check("every metric that the rules and the dashboard name is served", err == nil, "%v", names)
	for _, query := range panels.Array() {
		err = errors.Join(err, await(ctx, variables.Replace(query.Str), anything))
	}
	s.Check("every panel has data", err == nil && len(panels.Array()) > 0, "%d queries", len(panels.Array()))
	return err
}
