package client

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"connectrpc.com/connect/v2"
)

// DefaultPatience is a new client's Patience.
const DefaultPatience = 30 * time.Second

const (
	firstPause   = 50 * time.Millisecond
	longestPause = 2 * time.Second
)

// A span says what it means when a call fails after a long time.
type span bool

const (
	// brief calls use up the patience as they wait, as a hold does behind other holds.
	brief span = false
	// lasting calls take as long as their run. One that outlasted the patience had reached the server, so the count starts afresh.
	lasting span = true
)

// transient reports whether the server was away, or went away before it had answered.
func transient(err error) bool {
	_, network := errors.AsType[*net.OpError](err)
	return network || connect.CodeOf(err) == connect.CodeUnavailable || errors.Is(err, io.ErrUnexpectedEOF)
}

// retry repeats a call that is safe to repeat, until the client's patience is used up.
func retry[Request, Response any](ctx context.Context, c *Client, kind span, call func(context.Context, Request) (Response, error), request Request) (Response, error) {
	var used time.Duration
	for {
		began := time.Now()
		response, err := call(ctx, request)
		if took := time.Since(began); kind == lasting && took > c.Patience {
			used = 0
		} else {
			used += took
		}
		if err == nil || !transient(err) || used >= c.Patience {
			return response, typed(err)
		}
		pause := min(firstPause+used, longestPause)
		select {
		case <-time.After(pause):
			used += pause
		case <-ctx.Done():
			return response, errors.Join(context.Cause(ctx), err)
		}
	}
}
