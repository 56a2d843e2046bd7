package bridge

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"

	"github.com/stipend-run/stipend/pkg/auth"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/rpc"
	"github.com/stipend-run/stipend/services/bridge/internal/agui"
)

const (
	// heartbeat keeps proxies from closing a quiet stream. The key is checked again as often.
	heartbeat = 10 * time.Second
	// A reader that takes nothing for writeTimeout is dropped.
	writeTimeout = 15 * time.Second
	writeBytes   = 32 << 10
)

func keyOf(r *http.Request) string { return auth.Bearer(r.Header.Get("Authorization")) }

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the caller may have left
}

// handle answers a handler's error as an RPC's is answered: with its HTTP status, and its code and message as JSON.
func (b *Bridge) handle(handler func(http.ResponseWriter, *http.Request) error) http.HandlerFunc {
	writer, unary := connecthttp.NewErrorWriter(), &http.Request{Method: http.MethodPost, Header: http.Header{"Content-Type": {"application/json"}}}
	return func(w http.ResponseWriter, r *http.Request) {
		if err := handler(w, r); err != nil {
			_ = writer.Write(w, unary, rpc.Coded(r.Context(), err, b.Log))
		}
	}
}

// watchRun streams a run's whole feed, through its interrupts, until it ends.
func (b *Bridge) watchRun(w http.ResponseWriter, r *http.Request) error {
	if err := b.mayRead(r.Context(), keyOf(r), r.PathValue("id")); err != nil {
		return err
	}
	return b.stream(w, r, r.PathValue("id"), func(frames []agui.Frame) ([]agui.Frame, bool) { return frames, false })
}

// mayRead fails unless the run exists for the key.
func (b *Bridge) mayRead(ctx context.Context, key, runID string) error {
	_, err := b.Runs.ListEvents(as(ctx, key), &pb.ListEventsRequest{RunId: runID, PageSize: 1})
	return err
}

// stream sends a feed as server-sent events. Show picks what to send of some frames, and says when that is all.
// It returns an error only if it has sent nothing.
func (b *Bridge) stream(w http.ResponseWriter, r *http.Request, runID string, show func([]agui.Frame) ([]agui.Frame, bool)) error {
	ctx, key := r.Context(), keyOf(r)
	reader := b.hub.Join(runID, b.history(key))
	defer reader.Close()
	out := &events{w: w, control: http.NewResponseController(w), runID: runID}
	beat := time.NewTicker(heartbeat)
	defer beat.Stop()
	for {
		frames, err := reader.Read()
		idle := len(frames) == 0 && err == nil
		frames, done := show(frames)
		for _, frame := range frames {
			if frame.JSON != nil {
				out.send("data: ", frame.JSON)
			}
		}
		if done || errors.Is(err, io.EOF) {
			return out.close()
		}
		if idle && out.flush() {
			select {
			case <-reader.Ready():
			case <-ctx.Done():
				err = ctx.Err()
			case <-beat.C:
				if _, err = b.Keys.Verify(key); out.begun {
					out.send(": ", []byte("waiting"))
				}
			}
		}
		if err != nil && !out.begun {
			return err
		} else if err != nil || out.failed {
			// A stream that simply ended would look complete. This one is cut, so that the client reconnects.
			panic(http.ErrAbortHandler)
		}
	}
}

// events writes server-sent events, many to a write.
type events struct {
	w             http.ResponseWriter
	control       *http.ResponseController
	runID         string
	pending       []byte
	begun, failed bool
}

func (e *events) send(field string, line []byte) {
	if !e.begun {
		header := e.w.Header()
		header.Set("Content-Type", "text/event-stream")
		header.Set("Cache-Control", "no-store")
		header.Set("X-Accel-Buffering", "no")
		header.Set("Stipend-Run-Id", e.runID)
		e.begun = true
	}
	if e.pending = append(append(append(e.pending, field...), line...), "\n\n"...); len(e.pending) >= writeBytes {
		e.flush()
	}
}

// flush reports whether the reader is still there.
func (e *events) flush() bool {
	if len(e.pending) == 0 {
		return !e.failed
	}
	for part := range slices.Chunk(e.pending, writeBytes) {
		if !e.failed {
			_ = e.control.SetWriteDeadline(time.Now().Add(writeTimeout))
			_, err := e.w.Write(part)
			e.failed = err != nil || e.control.Flush() != nil
		}
	}
	_ = e.control.SetWriteDeadline(time.Time{})
	if e.pending = e.pending[:0]; cap(e.pending) > 4*writeBytes {
		e.pending = nil
	}
	return !e.failed
}

func (e *events) close() error {
	if e.flush(); !e.begun {
		return connect.NewError(connect.CodeFailedPrecondition, "the run ended before it had this interrupt")
	}
	return nil
}
