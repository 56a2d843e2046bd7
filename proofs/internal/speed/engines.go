package speed

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// engineInstalls fetch the durable-execution engines, and build the application that they run.
var engineInstalls = []harness.Install{
	harness.Npm("@restatedev/restate-server@1.7.12"),
	harness.Conda("postgresql=18", "strace"),
	func(ctx context.Context, dir string) error {
		return run(ctx, "go", "build", "-C", harness.Source("rivals"), "-o", dir, ".")
	},
}

// engine runs ten steps in a row, with or without a model call in each.
type engine struct {
	name         string
	calls, empty Work
}

func run(ctx context.Context, words ...string) error {
	if output, err := exec.CommandContext(ctx, words[0], words[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", strings.Join(words, " "), err, output)
	}
	return nil
}

// rival is an engine that runs the application in rivals/, behind an address.
func rival(name, address string) engine {
	steps := func(call string) Work {
		return post("http://"+address+"/Steps/run", http.Header{}, []byte(call), `"ok"`)
	}
	return engine{name, steps("true"), steps("false")}
}

// startRestate has it sync, as it does by default, with one partition, no journal retention and no metrics.
func startRestate(ctx context.Context, r *harness.Report, d *disk, provider string) (engine, error) {
	const service, ingress, admin = "127.0.0.1:9080", "127.0.0.1:8080", "127.0.0.1:9070"
	e := rival("Restate", ingress)
	platform := "restate-server-linux-" + strings.Replace(runtime.GOARCH, "amd64", "x64", 1)
	server, err := d.on(r, e.name, r.Installed("node_modules", "@restatedev", platform, "bin", "restate-server"))
	if err == nil {
		err = launch(ctx, r, func(ctx context.Context) error {
			_, err := harness.Get(ctx, "http://"+admin+"/health", "")
			return err
		}, []string{"RESTATE_DISABLE_TELEMETRY=true", "RESTATE_DISABLE_PROMETHEUS=true", "RESTATE_DEFAULT_JOURNAL_RETENTION=0s"},
			server, "--no-logo", "--log-filter", "warn", "--default-num-partitions", "1", "--listen-mode", "tcp", "--bind-ip", "127.0.0.1", "--advertised-host", "127.0.0.1")
	}
	if err != nil {
		return e, err
	}
	register := post("http://"+admin+"/deployments", http.Header{}, []byte(`{"uri":"http://`+service+`"}`), "Steps")
	return e, launch(ctx, r, func(ctx context.Context) error {
		if err := register(ctx); err != nil {
			return err
		}
		return e.empty(ctx)
	}, nil, r.Installed("rivals"), "-listen", service, "-provider", provider)
}

func startDBOSOnSQLite(ctx context.Context, r *harness.Report, d *disk, provider string) (engine, error) {
	const address = "127.0.0.1:9081"
	e := rival("DBOS on SQLite", address)
	app, err := d.on(r, e.name, r.Installed("rivals"))
	if err != nil {
		return e, err
	}
	return e, launch(ctx, r, e.empty, nil, app, "-listen", address, "-provider", provider, "-sqlite", "dbos.db")
}

// startDBOSOnPostgres connects over a Unix socket, which is faster than loopback.
func startDBOSOnPostgres(ctx context.Context, r *harness.Report, d *disk, provider string) (engine, error) {
	const address, nobody = "127.0.0.1:9082", 65534
	e := rival("DBOS on PostgreSQL", address)
	data, err := r.TempDir()
	if err != nil {
		return e, err
	}
	// PostgreSQL wants an ordinary user. Whoever is root only inside the benchmark's namespace cannot give a folder away, and is one outside it.
	user := []string{"setpriv", fmt.Sprint("--reuid=", nobody)}
	if os.Chown(data, nobody, -1) != nil {
		user = []string{"unshare", fmt.Sprint("--map-user=", nobody)}
	}
	bin := r.Installed("conda", "bin")
	first, err := d.on(r, e.name, user[0])
	if err == nil {
		err = run(ctx, slices.Concat(user, []string{filepath.Join(bin, "initdb"), "--no-sync", "--auth=trust", "--username=dbos", data})...)
	}
	if err == nil {
		err = launch(ctx, r, func(ctx context.Context) error {
			return run(ctx, filepath.Join(bin, "pg_isready"), "-h", data, "-U", "dbos", "-d", "postgres")
		}, nil,
			first, user[1], filepath.Join(bin, "postgres"), "-D", data, "-k", data, "-c", "listen_addresses=", "-c", "shared_buffers=512MB", "-c", "max_wal_size=4GB")
	}
	if err != nil {
		return e, err
	}
	// The default pool has 20 connections. On a slow disk, one for each run lets them all share an fsync.
	connections := map[bool]int{false: 20, true: 64}[d.added > 0]
	return e, launch(ctx, r, e.empty, nil, r.Installed("rivals"), "-listen", address, "-provider", provider,
		"-postgres", fmt.Sprintf("postgres:///postgres?user=dbos&host=%s&pool_max_conns=%d", data, connections))
}
