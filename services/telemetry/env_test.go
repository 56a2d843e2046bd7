package telemetry_test

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connectinprocess"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/auth"
	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/gen/stipend/v1/stipendv1connect"
	"github.com/stipend-run/stipend/services/telemetry"
)

// env is the service alone, on a real journal that the test writes.
type env struct {
	*testbed.Writer
	t       *testing.T
	ctx     context.Context //nolint:containedctx // a test's deadline
	options telemetry.Options
	spend   stipendv1connect.SpendServiceClient
	reader  *sdkmetric.ManualReader
	stop    func()
}

type everyoneIsAdmin struct{}

func (everyoneIsAdmin) Verify(string) (auth.Identity, error) { return auth.Admin, nil }

func newEnv(t *testing.T, files testbed.Files) *env {
	t.Helper()
	t.Parallel()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	e, home := &env{t: t, ctx: ctx}, t.TempDir()
	var err error
	e.Writer, err = testbed.NewWriter(ctx, filepath.Join(home, "journal"))
	e.must(err)
	e.options = telemetry.Options{
		Getenv:  func(string) string { return "" },
		Journal: e.Journal, Log: slog.New(slog.NewTextHandler(t.Output(), nil)), SpendPath: filepath.Join(home, "projections", "spend.db"),
	}
	e.configure(files)
	e.up()
	t.Cleanup(func() {
		e.stop()
		e.Close(ctx)
		cancel()
	})
	return e
}

// configure gives the next start a configuration. The service that is running keeps its own.
func (e *env) configure(files testbed.Files) {
	dir := e.t.TempDir()
	e.must(files.Write(dir))
	cfg, err := config.Load(dir, func(name string) string { return testbed.Env[name] })
	e.must(err)
	e.options.Config = new(config.Live)
	e.options.Config.Store(cfg)
}

func (e *env) up() {
	e.newMeter()
	service, err := telemetry.Open(e.ctx, e.options)
	e.must(err)
	server := connect.NewServer(auth.Interceptor(everyoneIsAdmin{}))
	service.RegisterPublic(server)
	e.spend = stipendv1connect.NewSpendServiceClient(connect.NewClient(connectinprocess.New(server)))
	ctx, cancel := context.WithCancel(e.ctx)
	ended := make(chan error)
	go func() { ended <- service.Project(ctx) }()
	e.stop = func() {
		cancel()
		if err := <-ended; err != nil {
			e.t.Error(err)
		}
	}
}

func (e *env) restart() {
	e.stop()
	e.up()
}

func (e *env) rebuild() {
	e.stop()
	e.must(os.RemoveAll(filepath.Dir(e.options.SpendPath)))
	e.up()
}

func (e *env) must(err error) {
	e.t.Helper()
	if err != nil {
		e.t.Fatal(err)
	}
}
