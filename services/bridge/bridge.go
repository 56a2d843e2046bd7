// Package bridge shows runs to people: the AG-UI feed, the A2UI catalog and the console.
//
// It keeps nothing. Whatever it reads or does for a caller, it asks RunService
// for with that caller's own key, so any bridge can serve any request.
package bridge

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"slices"

	"connectrpc.com/connect/v2"
	connectcors "connectrpc.com/cors"
	"github.com/nats-io/nats.go"
	"github.com/rs/cors"

	"github.com/stipend-run/stipend/pkg/auth"
	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/gen/stipend/v1/stipendv1connect"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/services/bridge/internal/feed"
)

// Options are what a bridge needs.
type Options struct {
	Journal *journal.Journal
	// NATS carries previews, sign-in links and the agui subjects.
	NATS   *nats.Conn
	Config *config.Live
	Log    *slog.Logger
	Keys   auth.Verifier
	// Runs reaches the public RunService, and sends no key of its own.
	Runs stipendv1connect.RunServiceClient
}

// Bridge serves browsers.
type Bridge struct {
	Options
	hub   *feed.Hub
	links links
}

// New returns a bridge, which costs nothing until somebody watches a run. The caller closes it.
func New(o Options) *Bridge {
	return &Bridge{Options: o, hub: feed.NewHub(o.Journal, o.NATS, o.Log), links: links{conn: o.NATS}}
}

// Close ends every feed.
func (b *Bridge) Close() { b.hub.Close() }

// RegisterPublic serves what users call.
func (b *Bridge) RegisterPublic(server *connect.Server) {
	stipendv1connect.RegisterSurfaceServiceHandler(server, surfaceService{})
	stipendv1connect.RegisterConsoleServiceHandler(server, consoleService{b})
}

// Mount adds the feed and the console.
func (b *Bridge) Mount(mux *http.ServeMux) {
	mux.HandleFunc("POST /agui", b.handle(b.runAgent))
	mux.HandleFunc("GET /agui/runs/{id}", b.handle(b.watchRun))
	mux.HandleFunc("POST /console/sign-in", b.handle(b.signIn))
	mountConsole(mux)
}

// Publisher returns the AG-UI projector, which puts feeds on the agui subjects from now on, until its context ends.
// One process runs it. The key may read every run.
func (b *Bridge) Publisher(ctx context.Context, key string) (func(context.Context) error, error) {
	last, err := b.Journal.Last(ctx)
	return func(ctx context.Context) error {
		b.hub.Publish(ctx, last, b.history(key))
		return nil
	}, err
}

// CORS lets pages at the configured origins call a handler.
func CORS(cfg *config.Live, next http.Handler) http.Handler {
	allowing := cors.New(cors.Options{
		AllowOriginFunc: func(origin string) bool {
			origins := cfg.Load().Runtime.CORS.Origins
			return slices.Contains(origins, origin) || slices.Contains(origins, "*")
		},
		AllowedMethods: connectcors.AllowedMethods(), AllowedHeaders: []string{"*"}, MaxAge: 600,
		ExposedHeaders: append(connectcors.ExposedHeaders(), "Stipend-Run-Id", "Stipend-Model", "Stipend-Max-Tokens", "Stipend-Cost", "Stipend-Remaining",
			"Stipend-Cache", "Stipend-Saved", "Stipend-Cache-Cosine", "Stipend-Cache-Objection"),
	}).Handler(next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header["Origin"] == nil { // only a browser sends one, and no other caller pays for the check
			next.ServeHTTP(w, r)
		} else {
			allowing.ServeHTTP(w, r)
		}
	})
}

// as makes the context of one call to another service, with a caller's key.
func as(ctx context.Context, key string) context.Context {
	ctx, info := connect.NewClientContext(ctx)
	info.RequestHeader().Set("Authorization", "Bearer "+key)
	return ctx
}

// history watches a run only until it has caught up.
func (b *Bridge) history(key string) feed.History {
	return func(ctx context.Context, runID string) (entries []feed.Entry, err error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := b.Runs.WatchRun(as(ctx, key), &pb.WatchRunRequest{RunId: runID})
		if err != nil {
			return nil, err
		}
		defer stream.Close()
		for {
			part, err := stream.Receive()
			if errors.Is(err, io.EOF) { // to a feed, that would mean that it is complete
				return nil, io.ErrUnexpectedEOF
			} else if err != nil {
				return nil, err
			}
			for i, e := range part.GetEvents() {
				entries = append(entries, feed.Entry{Commit: part.GetCommits()[i], Event: e})
			}
			if part.GetRun() != nil {
				return entries, nil
			}
		}
	}
}
