package main

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stipend-run/stipend/pkg/client"
	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/local"
)

const defaultListen = "127.0.0.1:8113"

// folders are where a server keeps its configuration and its data.
type folders struct{ config, data string }

func (f *folders) configFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.config, "config", "", "configuration folder (default: $STIPEND_CONFIG, or ~/.config/stipend if it exists)")
	_ = cmd.MarkFlagDirname("config")
}

// configDir is absolute, or "" for the defaults alone.
func (f *folders) configDir() string {
	dir := cmp.Or(f.config, os.Getenv("STIPEND_CONFIG"))
	if dir == "" {
		dir, _ = local.ConfigDir()
		if _, err := os.Stat(dir); err != nil {
			return ""
		}
	}
	absolute, _ := filepath.Abs(dir)
	return cmp.Or(absolute, dir)
}

// writableConfigDir is the folder that a server would read, which it creates if need be.
func (f *folders) writableConfigDir() (dir string, err error) {
	if dir = cmp.Or(f.config, os.Getenv("STIPEND_CONFIG")); dir == "" {
		if dir, err = local.ConfigDir(); err != nil {
			return "", err
		}
	}
	return dir, os.MkdirAll(dir, 0o750)
}

func (f *folders) dataDir() (string, error) {
	if dir := cmp.Or(f.data, os.Getenv("STIPEND_DATA")); dir != "" {
		return filepath.Abs(dir)
	}
	return local.DataDir()
}

var errNoServer = errors.New("no local server is running\nTry: `stipend up`, or setting STIPEND_URL and STIPEND_KEY")

// find returns a client of the server that the environment names, or of the user's own.
// A local server's key goes to that server alone.
func find() (*client.Client, *local.Server, error) {
	address, key := strings.TrimRight(strings.TrimSpace(os.Getenv("STIPEND_URL")), "/"), strings.TrimSpace(os.Getenv("STIPEND_KEY"))
	if parsed, err := url.Parse(address); address != "" && (err != nil || parsed.Host == "" || !strings.HasPrefix(parsed.Scheme, "http")) {
		return nil, nil, usageError("STIPEND_URL is not a URL like http://%s", defaultListen)
	}
	switch server := local.Find(strings.Replace(address, "//localhost:", "//127.0.0.1:", 1)); {
	case server != nil:
		return client.New(server.URL, cmp.Or(key, server.Key)), server, nil
	case address != "":
		return client.New(address, key), nil, nil
	case key != "": // another user's server, perhaps, at the default address
		return client.New("http://"+defaultListen, key), nil, nil
	}
	return nil, nil, errNoServer
}

// connectTo is [find], and starts a local server if there is none. That one stays until its last client has called done, or ended.
func connectTo(ctx context.Context, f *folders) (c *client.Client, done func(), err error) {
	done, attendErr := local.Attend(ctx) // fails only without a home folder, which a remote server does not need
	defer func() {
		if err != nil {
			done()
		}
	}()
	c, server, err := find()
	if errors.Is(err, errNoServer) {
		if _, err = config.Load(f.configDir(), os.Getenv); err != nil || attendErr != nil {
			return nil, done, errors.Join(err, attendErr)
		}
		if server, err = local.Demand(ctx, []string{"up", "--on-demand", "--listen", "127.0.0.1:0", "--config", f.configDir()}); err == nil {
			c = client.New(server.URL, server.Key)
		}
	}
	if err == nil && f.config != "" && (server == nil || server.ConfigDir != f.configDir()) {
		err = usageError("the server at %s has a configuration of its own, so --config would be ignored\nTry: leaving it out, or stopping that server", c.URL)
	}
	return c, done, err
}

// calling makes a command's body from one that needs a server.
func calling(body func(ctx context.Context, c *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, done, err := connectTo(cmd.Context(), new(folders))
		if err != nil {
			return err
		}
		defer done()
		return body(cmd.Context(), c, args)
	}
}
