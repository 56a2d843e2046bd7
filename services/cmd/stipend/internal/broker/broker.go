// Package broker connects to an external NATS, and refuses one that is unsafe for a ledger.
package broker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/spf13/pflag"
	"golang.org/x/mod/semver"

	"github.com/stipend-run/stipend/pkg/journal"
)

const (
	oldestVersion = "v2.12.0"
	// vouched, in place of monitoring URLs, is an operator's word that every server syncs each write.
	vouched = "synced"
)

// Options say how to reach NATS.
type Options struct {
	URL, Creds, CA string
	Monitors       []string
}

// Flags adds the flags that set the options.
func (o *Options) Flags(flags *pflag.FlagSet) {
	flags.StringVar(&o.URL, "nats", "", "NATS servers' `URLs`, with commas between them (default: $STIPEND_NATS, which may hold a password)")
	flags.StringVar(&o.Creds, "nats-creds", "", "a NATS credentials `file`")
	flags.StringVar(&o.CA, "nats-ca", "", "the `file` of the authority that signed NATS's certificates")
	flags.StringSliceVar(&o.Monitors, "nats-monitor", nil, "the servers' monitoring `URLs`, to check that they sync each write, or \""+vouched+"\" to vouch for it (default: port 8222 beside 4222)")
}

// Connect returns a connection that outlasts any server's loss, a frozen one's too.
func Connect(ctx context.Context, o Options, log *slog.Logger) (*nats.Conn, error) {
	options := []nats.Option{
		nats.Name("stipend"), nats.MaxReconnects(-1), nats.ReconnectWait(100 * time.Millisecond), nats.Timeout(time.Second),
		nats.PingInterval(400 * time.Millisecond), nats.MaxPingsOutstanding(3),
		nats.ReconnectBufSize(-1), // a commit that cannot be sent is the lane's to resend
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { log.Warn("NATS", "error", err) }),
	}
	if o.Creds != "" {
		options = append(options, nats.UserCredentials(o.Creds))
	}
	if o.CA != "" {
		options = append(options, nats.RootCAs(o.CA))
	}
	conn, err := nats.Connect(o.URL, options...)
	if err != nil {
		return nil, fmt.Errorf("connect to NATS: %s\nTry: checking --nats, and that the server is running", err.Error())
	}
	if err := check(ctx, conn, o, log); err != nil {
		conn.Close()
		return nil, fmt.Errorf("%w: %w", journal.ErrUnsafe, err)
	}
	return conn, nil
}

func check(ctx context.Context, conn *nats.Conn, o Options, log *slog.Logger) error {
	host, _, _ := net.SplitHostPort(conn.ConnectedAddr())
	local := net.ParseIP(host).IsLoopback()
	switch enabled, _ := conn.ConnectedServerJetStream(); {
	case semver.Compare("v"+conn.ConnectedServerVersion(), oldestVersion) < 0:
		return fmt.Errorf("the server is version %s\nTry: %s or later", conn.ConnectedServerVersion(), oldestVersion)
	case !enabled:
		return fmt.Errorf("server %s has no JetStream\nTry: jetstream {store_dir: DIR, sync_interval: always} in its configuration", conn.ConnectedServerName())
	case !local && !conn.AuthRequired():
		return errors.New("it admits anybody, who could then read the journal and forge it\nTry: an account with a user for Stipend, and its credentials in STIPEND_NATS or --nats-creds")
	case slices.Contains(o.Monitors, vouched):
		return nil
	}

	monitors, checked := o.Monitors, 0
	for _, address := range conn.Servers() {
		if server, err := url.Parse(address); err == nil && len(o.Monitors) == 0 && server.Port() == "4222" {
			monitors = append(monitors, "http://"+net.JoinHostPort(server.Hostname(), "8222"))
		}
	}
	for _, monitor := range monitors {
		switch name, synced, err := syncs(ctx, monitor); {
		case err != nil:
			log.Warn("a NATS server's settings cannot be read", "monitor", monitor, "error", err)
		case !synced:
			return fmt.Errorf("server %s acknowledges a write before it is on disk, so a power cut could lose a hold\nTry: jetstream {sync_interval: always} in its configuration", name)
		default:
			checked++
		}
	}
	if checked == 0 && !local {
		return errors.New("whether it syncs each write shows only on its monitoring port\nTry: --nats-monitor http://HOST:8222, or if you have made sure of sync_interval: always, --nats-monitor " + vouched)
	} else if checked == 0 {
		log.Warn("nothing shows that this local NATS has sync_interval: always; give --nats-monitor to have that checked")
	}
	return nil
}

func syncs(ctx context.Context, monitor string) (server string, synced bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimRight(monitor, "/")+"/varz", nil)
	if err != nil {
		return "", false, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", false, err
	}
	defer response.Body.Close()
	var varz natsserver.Varz
	if err := json.NewDecoder(response.Body).Decode(&varz); err != nil || varz.JetStream.Config == nil {
		return "", false, errors.Join(err, errors.New("it shows no JetStream"))
	}
	return varz.Name, varz.JetStream.Config.SyncAlways, nil
}
