package feed

import (
	"context"
	"errors"
	"io"
	"strconv"
	"sync"

	"github.com/nats-io/nats.go"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
	"github.com/stipend-run/stipend/pkg/runid"
)

// SequenceHeader numbers a feed's messages from 1, so that a subscriber can tell a gap, or a feed that starts again.
const SequenceHeader = "Stipend-Sequence"

// Publish puts the feed of each run on agui.<tenant>.<run>, one event a message, from a commit on and until the context ends.
// A run that is one call is left out. One that was under way already is published from its start when it next moves.
func (h *Hub) Publish(ctx context.Context, after uint64, history History) {
	var relays sync.WaitGroup
	defer relays.Wait()
	live := map[string]bool{}
	follow(ctx, h.journal, after, h.log, func(_ uint64, events []*pb.Event) {
		for _, e := range events {
			id := e.GetRunId()
			if !live[id] && moves(e) {
				live[id] = true
				reader := h.Join(id, history)
				relays.Go(func() { h.relay(ctx, reader, "agui."+e.GetTenant()+"."+id) })
			}
			if graph.Ends(e) {
				delete(live, id)
			}
		}
	})
}

// moves reports whether an event is one of a live run that is to be published. A charge may be corrected after the end.
func moves(e *pb.Event) bool {
	if opened := e.GetRunOpened(); opened != nil {
		return !opened.GetSingle()
	}
	_, driven := runid.Lane(e.GetRunId())
	return driven && e.GetCharged() == nil && e.GetReleased() == nil
}

func (h *Hub) relay(ctx context.Context, reader *Reader, subject string) {
	defer reader.Close()
	for sequence := 0; ; {
		select {
		case <-reader.Ready():
		case <-ctx.Done():
			return
		}
		frames, err := reader.Read()
		for _, frame := range frames {
			if frame.JSON == nil {
				continue
			}
			sequence++
			if err := h.conn.PublishMsg(&nats.Msg{Subject: subject, Header: nats.Header{SequenceHeader: {strconv.Itoa(sequence)}}, Data: frame.JSON}); err != nil && h.conn.IsConnected() { // or each would be logged
				h.log.Warn("an AG-UI event was not published", "subject", subject, "sequence", sequence, "error", err)
			}
		}
		if err != nil {
			if !errors.Is(err, io.EOF) && ctx.Err() == nil {
				h.log.Warn("an AG-UI feed is no longer published", "subject", subject, "error", err)
			}
			return
		}
	}
}
