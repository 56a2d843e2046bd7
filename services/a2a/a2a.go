// Package a2a serves runs to other agents: A2A 1.0 and 0.3, over JSON-RPC, REST and gRPC.
//
// A task is a run, and has the run's id. Whatever the service reads or does for
// a caller, it asks RunService for with that caller's own key. Only the card's
// signing key and webhooks' credentials are kept outside the journal.
package a2a

import (
	"context"
	"crypto/ed25519"
	"log/slog"
	"sync"

	"github.com/stipend-run/stipend/pkg/auth"
	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/gen/stipend/v1/stipendv1connect"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/relay"
	"github.com/stipend-run/stipend/pkg/webhook"
	"github.com/stipend-run/stipend/services/a2a/internal/index"
)

// Options are what the service needs.
type Options struct {
	Journal *journal.Journal
	Config  *config.Live
	Log     *slog.Logger
	Keys    auth.Verifier
	// Runs reaches the public RunService, and sends no key of its own.
	Runs stipendv1connect.RunServiceClient
	// Key may read every run. It serves only for push notifications.
	Key string
	// StorePath is the task projection's file, which may be deleted.
	StorePath string
	// Relays, in a cluster, lets one replica at a time send push notifications.
	Relays relay.Source
}

// Service is the A2A service. Any number of them may serve one journal.
type Service struct {
	Options
	index   *index.Index
	outbox  *webhook.Outbox
	hooks   *journal.Shelf
	cardKey ed25519.PrivateKey
}

// Open returns a service that can answer once [Service.Project] runs.
func Open(ctx context.Context, o Options) (*Service, error) {
	s := &Service{Options: o}
	keys, err := o.Journal.Shelf(ctx, "A2A_KEYS", 0)
	if err != nil {
		return nil, err
	}
	seed, err := keys.Secret(ctx, "card")
	if err != nil {
		return nil, err
	}
	s.cardKey = ed25519.NewKeyFromSeed(seed)
	if s.hooks, err = o.Journal.Shelf(ctx, "A2A_PUSH", keepHooks); err != nil {
		return nil, err
	}
	s.outbox = webhook.NewOutbox(func() config.Retry { return o.Config.Load().A2A.Push.Retry }, s.notify, o.Log)
	s.outbox.Relay = o.Relays.Named("push")
	s.index, err = index.Open(ctx, o.Journal, o.StorePath, o.Config, s.outbox.Nudge, o.Log)
	return s, err
}

// Project keeps the task projection up to date, and sends push notifications, until the context ends.
func (s *Service) Project(ctx context.Context) error {
	var sender sync.WaitGroup
	defer sender.Wait()
	sending, stop := context.WithCancel(ctx)
	defer stop()
	sender.Go(func() { s.outbox.Deliver(sending, s.index.Projection) })
	return s.index.Run(ctx)
}
