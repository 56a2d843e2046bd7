package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/local"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/server"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/show"
)

const (
	examplePrompt = "Compare SQLite and PostgreSQL for a small team's first service."
	exampleBudget = "0.02"
)

type upOptions struct {
	folders
	listen, logLevel  string
	tlsCert, tlsKey   string
	logJSON, onDemand bool
	// join, if set, makes the process a member of a cluster.
	join func(context.Context, *server.Options) error
}

func upCommand() *cobra.Command {
	var o upOptions
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Run every service in one process",
		Long: `Run every service in one process, with all HTTP and gRPC on one port.

SIGHUP reloads the configuration. SIGTERM and Ctrl-C let calls in flight settle, and then stop.
The admin key is STIPEND_ADMIN_KEY, or else generated into the data folder.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd.Context()) },
	}
	o.flags(cmd)
	cmd.Flags().BoolVar(&o.onDemand, "on-demand", false, "stop when the last local client is done")
	_ = cmd.Flags().MarkHidden("on-demand")
	return cmd
}

func (o *upOptions) flags(cmd *cobra.Command) {
	o.configFlag(cmd)
	flags := cmd.Flags()
	flags.StringVar(&o.data, "data", "", "data folder (default: $STIPEND_DATA, or ~/.local/share/stipend)")
	flags.StringVar(&o.listen, "listen", defaultListen, "address to serve on")
	flags.StringVar(&o.tlsCert, "tls-cert", "", "serve HTTPS with this certificate `file`")
	flags.StringVar(&o.tlsKey, "tls-key", "", "and this key `file`")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	flags.StringVar(&o.logLevel, "log-level", "info", "debug, info, warn or error")
	flags.BoolVar(&o.logJSON, "log-json", false, "write logs as JSON")
}

func (o *upOptions) start(ctx context.Context) (*server.Server, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(o.logLevel)); err != nil {
		return nil, usageError("--log-level is debug, info, warn or error")
	}
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	if o.logJSON {
		log = slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	}
	data, err := o.dataDir()
	if err != nil {
		return nil, err
	}
	metrics, err := metricsHandler()
	if err != nil {
		return nil, err
	}
	options := server.Options{ConfigDir: o.configDir(), DataDir: data, Listen: o.listen, Getenv: os.Getenv, Log: log, Metrics: metrics}
	if o.tlsCert != "" {
		certificate, err := tls.LoadX509KeyPair(o.tlsCert, o.tlsKey)
		if err != nil {
			return nil, usageError("--tls-cert and --tls-key: %w", err)
		}
		options.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	}
	if o.join != nil {
		if err := o.join(ctx, &options); err != nil {
			return nil, err
		}
	}
	return server.Start(ctx, options)
}

func metricsHandler() (http.Handler, error) {
	exporter, err := prometheus.New(prometheus.WithoutScopeInfo())
	if err == nil {
		otel.SetMeterProvider(metric.NewMeterProvider(metric.WithReader(exporter)))
	}
	return promhttp.Handler(), err
}

func (o *upOptions) run(ctx context.Context) error {
	ctx, stopped := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stopped()
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	s, err := o.start(ctx)
	if err != nil {
		return err
	}
	withdraw, err := local.Announce(local.Server{URL: s.URL, Key: s.LocalKey, ConfigDir: s.ConfigDir})
	if err != nil {
		withdraw = func() {}
		s.Log.Warn("commands will need STIPEND_URL and STIPEND_KEY to find this server", "error", err)
	}
	deserted, admitClients := make(chan func(), 1), func() {}
	defer func() {
		stopped() // a second signal ends the process at once
		withdraw()
		s.Log.Info("stopping: calls in flight may finish")
		s.Stop()
		admitClients()
	}()
	s.Log.Info("ready", "url", s.URL, "data", s.DataDir, "simulated", s.Config.Load().Simulated)
	if o.onDemand {
		go func() {
			if release, err := local.Deserted(ctx, s.Idle); err == nil {
				deserted <- release
			}
		}()
	} else if o.join == nil {
		greet(ctx, s)
	}

	for {
		select {
		case <-reload:
			if err := s.Reload(); err != nil {
				s.Log.Error("the new configuration is bad, so the old one stays", "error", err)
			} else {
				s.Log.Info("configuration reloaded")
			}
		case err := <-s.Failed():
			return err
		case admitClients = <-deserted:
			return nil
		case <-ctx.Done():
			return nil
		}
	}
}

// greet says where the server is. On a first start with the simulator, it shows one run.
func greet(ctx context.Context, s *server.Server) {
	cfg := s.Config.Load()
	if s.Fresh && cfg.Simulated {
		fmt.Printf("An example: stipend run --budget %s %q\n\n", exampleBudget, examplePrompt)
		started, err := client.New(s.URL, s.LocalKey).Runs.StartRun(ctx, &pb.StartRunRequest{Prompt: examplePrompt, Budget: exampleBudget, Wait: true})
		if err != nil {
			s.Log.Warn("the example did not run", "error", err)
		} else {
			show.Run(os.Stdout, started.GetRun())
			fmt.Println()
		}
	}
	var ladder []string
	for _, name := range cfg.Ladder.Order {
		ladder = append(ladder, name+" = "+cfg.Ladder.Tiers[name].Model)
	}
	fmt.Printf("Stipend is serving on %s\n  Tiers:     %s\n", s.URL, strings.Join(ladder, ", "))
	if link, err := signInLink(ctx, client.New(s.URL, s.LocalKey)); err == nil {
		fmt.Printf("  Console:   %s\n", link)
	}
	if s.AdminKeyPath != "" {
		fmt.Printf("  Admin key: %s\n", s.AdminKeyPath)
	}
	if cfg.Simulated {
		fmt.Printf("  The models are simulated. For real ones, start it with one of %s.\n", strings.Join(cfg.KeyEnvs, ", "))
	}
	fmt.Printf("  Next, in another terminal: %s run --budget 0.02 \"your question\"\n", os.Args[0])
}
