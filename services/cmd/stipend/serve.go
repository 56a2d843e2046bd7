package main

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stipend-run/stipend/services/cmd/stipend/internal/broker"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/server"
)

func serveCommand() *cobra.Command {
	var o upOptions
	var member server.Member
	var nats broker.Options
	cmd := &cobra.Command{
		Use:   "serve NAME... --nats URL",
		Short: "Run some services as one process of a cluster",
		Long: "Run some services as one process of a cluster, against an external NATS.\n\nThe services are " + strings.Join(server.Services, ", ") + `; "all" is every one.
Run as many processes as you like. They find each other through NATS, and any of them takes any request.`,
		Example:   "  stipend serve controller --nats nats://10.0.0.1:4222,nats://10.0.0.2:4222 --nats-creds stipend.creds",
		ValidArgs: append([]string{"all"}, server.Services...),
		Args:      cobra.MatchAll(cobra.MinimumNArgs(1), cobra.OnlyValidArgs),
		RunE: func(cmd *cobra.Command, args []string) error {
			if member.Services = slices.Compact(slices.Sorted(slices.Values(args))); slices.Contains(args, "all") {
				member.Services = server.Services
			}
			if nats.URL = cmp.Or(nats.URL, os.Getenv("STIPEND_NATS")); nats.URL == "" {
				return usageError("give --nats or STIPEND_NATS\nTry: `stipend up`, which needs no NATS of yours")
			}
			o.join = func(ctx context.Context, options *server.Options) (err error) {
				if o.data == "" && os.Getenv("STIPEND_DATA") == "" { // several members may share a machine
					options.DataDir = filepath.Join(options.DataDir, "members", strings.Join(args, "+")+"@"+strings.ReplaceAll(o.listen, ":", "-"))
				}
				options.Member = &member
				options.NATS, err = broker.Connect(ctx, nats, options.Log)
				return err
			}
			return o.run(cmd.Context())
		},
	}
	o.flags(cmd)
	nats.Flags(cmd.Flags())
	cmd.Flags().StringVar(&member.Listen, "cluster-listen", "", "`address` for the other members (default: a free port, on the interface that reaches NATS)")
	cmd.Flags().StringVar(&member.Advertise, "advertise", "", "the `host` by which they reach it (default: that interface's address)")
	return cmd
}
