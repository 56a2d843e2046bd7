// Package client calls a Stipend server.
package client

import (
	"context"
	"net/http"
	"strings"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"

	"github.com/stipend-run/stipend/pkg/gen/stipend/v1/stipendv1connect"
)

// Client has a generated client for each service. It is safe for concurrent use.
type Client struct {
	// Patience is how long Run, Start, Wait, Events and holds keep trying while the server is away. The generated clients never retry.
	Patience time.Duration

	// URL is the server's.
	URL  string
	Runs stipendv1connect.RunServiceClient
	Keys stipendv1connect.KeyServiceClient

	Accounts stipendv1connect.AccountServiceClient
	Holds    stipendv1connect.HoldServiceClient
	Jobs     stipendv1connect.JobServiceClient

	Spend  stipendv1connect.SpendServiceClient
	Traces stipendv1connect.TraceServiceClient
	Evals  stipendv1connect.EvalServiceClient

	Memory stipendv1connect.MemoryServiceClient

	Surfaces stipendv1connect.SurfaceServiceClient
	Console  stipendv1connect.ConsoleServiceClient

	Journal stipendv1connect.JournalServiceClient
}

// New returns a client that sends a key with every call. Options may choose gRPC or JSON.
func New(url, key string, options ...connecthttp.Option) *Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = 0, 256
	return With(&http.Client{Transport: transport}, url, key, options...)
}

// With is [New] on an HTTP client of the caller's.
func With(httpClient *http.Client, url, key string, options ...connecthttp.Option) *Client {
	url = strings.TrimRight(url, "/")
	// A run has every node's output, so it can be far larger than Connect's default limit.
	options = append([]connecthttp.Option{connecthttp.WithReadMaxBytes(1 << 30)}, options...)
	conn := connect.NewClient(connecthttp.NewTransport(httpClient, url, options...), func(next connect.ClientFunc) connect.ClientFunc {
		return func(ctx context.Context, spec connect.Spec) (connect.ClientStream, error) {
			if info, ok := connect.CallInfoForClientContext(ctx); ok && key != "" {
				info.RequestHeader().Set("Authorization", "Bearer "+key)
			}
			return next(ctx, spec)
		}
	})
	return &Client{
		Patience: DefaultPatience,

		URL: url, Runs: stipendv1connect.NewRunServiceClient(conn), Keys: stipendv1connect.NewKeyServiceClient(conn),
		Accounts: stipendv1connect.NewAccountServiceClient(conn), Holds: stipendv1connect.NewHoldServiceClient(conn), Jobs: stipendv1connect.NewJobServiceClient(conn),
		Journal: stipendv1connect.NewJournalServiceClient(conn),
		Spend:   stipendv1connect.NewSpendServiceClient(conn), Traces: stipendv1connect.NewTraceServiceClient(conn),
		Evals:    stipendv1connect.NewEvalServiceClient(conn),
		Memory:   stipendv1connect.NewMemoryServiceClient(conn),
		Surfaces: stipendv1connect.NewSurfaceServiceClient(conn), Console: stipendv1connect.NewConsoleServiceClient(conn),
	}
}
