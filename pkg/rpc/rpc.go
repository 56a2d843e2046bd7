// Package rpc holds what every Connect server and client in Stipend sets up alike.
package rpc

import (
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"unicode/utf8"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"connectrpc.com/connect/v2/connectproto"

	"github.com/stipend-run/stipend/pkg/cluster"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/projection"
)

// MaxRequestBytes limits a request's size.
const MaxRequestBytes = 32 << 20

// ErrStopping is for work that arrives, or still waits, while the server stops.
var ErrStopping = connect.NewError(connect.CodeUnavailable, "the server is stopping: try again")

// MountOptions refuse unknown JSON fields, so that a misspelt limit is never ignored, and write zero values.
func MountOptions() []connecthttp.Option {
	json := connectproto.NewJSONCodec()
	json.UnmarshalOptions.DiscardUnknown = false
	json.MarshalOptions.EmitDefaultValues = true
	return []connecthttp.Option{
		connecthttp.WithCodecs(connectproto.NewBinaryCodec(), json),
		connecthttp.WithReadMaxBytes(MaxRequestBytes),
		connecthttp.WithCompressMinBytes(256 << 10),
	}
}

// Invalid is an error for a request that can never succeed as it is.
func Invalid(format string, args ...any) error {
	return connect.Errorf(connect.CodeInvalidArgument, format, args...)
}

// Errors gives every error of a handler a code and a message that is fit to send, and survives its panic.
func Errors(log *slog.Logger) connect.ServerInterceptor {
	return func(next connect.ServerFunc) connect.ServerFunc {
		return func(ctx context.Context, spec connect.Spec, stream connect.ServerStream) (err error) {
			defer func() {
				if cause := recover(); cause != nil {
					log.Error("panic", "procedure", spec.Procedure, "cause", cause, "stack", string(debug.Stack()))
					err = connect.NewError(connect.CodeInternal, "internal error: see the server's log")
				}
			}()
			if err = next(ctx, spec, stream); err == nil {
				return nil
			}
			return Coded(ctx, err, log)
		}
	}
}

// Coded turns any error into one for a caller. Another service's error keeps its code and message.
func Coded(ctx context.Context, err error, log *slog.Logger) *connect.Error {
	coded, isCoded := errors.AsType[*connect.Error](err)
	switch {
	case errors.Is(context.Cause(ctx), ErrStopping):
		return ErrStopping
	case errors.Is(err, ErrStopping), journal.Gone(err):
		_ = cluster.Elsewhere(ctx, "") // nothing has been done, so another member may start afresh
		return ErrStopping
	case isCoded && coded.IsRemote():
		return connect.NewError(coded.Code(), coded.Message())
	case isCoded:
		return coded
	case errors.Is(err, context.Canceled):
		return connect.NewError(connect.CodeCanceled, "canceled")
	case errors.Is(err, context.DeadlineExceeded):
		return connect.NewError(connect.CodeDeadlineExceeded, "the deadline passed")
	case errors.Is(err, projection.ErrBehind):
		return connect.NewError(connect.CodeUnavailable, projection.ErrBehind.Error()+": try again")
	}
	log.Error("request failed", "error", err)
	return connect.NewError(connect.CodeInternal, "internal error: see the server's log")
}

// PageSize checks a request's page size, and gives the default for zero.
func PageSize(requested int32, byDefault int) (int, error) {
	const most = 1000
	switch {
	case requested < 0:
		return 0, Invalid("pageSize is below zero")
	case requested == 0:
		return byDefault, nil
	}
	return min(int(requested), most), nil
}

// CheckJobKey limits a job key, which is kept in memory for its window.
func CheckJobKey(key string) error {
	const most = 256
	if len(key) > most || !utf8.ValidString(key) {
		return Invalid("a job key is UTF-8 text of at most %d bytes", most)
	}
	return nil
}
