package endurance

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/simulator"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

const streams = 10_000

// Streams holds many replies open at once, each after its first piece of text.
var Streams = harness.Proof{
	Name: "bench-streams", Group: "bench", About: "10,000 streamed calls in flight at once, in 2 GB",
	Run: func(ctx context.Context, r *harness.Report) error {
		gate := testbed.NewGate()
		defer gate.Open()
		s, err := newStage(ctx, r, func(*simulator.Request) simulator.Reply {
			return simulator.Reply{Text: "It is mild today, with a light wind from the west and some rain later on.", Before: func(ctx context.Context, piece int) {
				if piece == 1 {
					gate.Hold(ctx, -1)
				}
			}}
		}, "")
		if err != nil {
			return err
		}
		// Half come over HTTP/2, so that 16,000 open files are enough for each process.
		h2 := &http.Transport{Protocols: new(http.Protocols)}
		h2.Protocols.SetUnencryptedHTTP2(true)
		callers := []stage{*s, *s}
		callers[1].http = &http.Client{Transport: h2}
		idle, _, _ := s.memory()
		began, bodies := time.Now(), make([]io.ReadCloser, streams)
		var opening, reading errgroup.Group
		opening.SetLimit(200)
		for i := range bodies {
			opening.Go(func() (err error) {
				if bodies[i], err = callers[i%2].chat(ctx, true); err == nil {
					_, err = bufio.NewReaderSize(bodies[i], 16).ReadByte()
				}
				return err
			})
		}
		if err := opening.Wait(); err != nil {
			return err
		}
		for range streams {
			<-gate.Arrived
		}
		r.Fact("seconds to open them", time.Since(began).Round(100*time.Millisecond).Seconds())
		open, _, _ := s.memory()
		gate.Open()
		for _, body := range bodies {
			reading.Go(func() error { return drain(body, nil) })
		}
		if err := reading.Wait(); err != nil {
			return err
		}
		_, peak, err := s.memory()
		if err != nil {
			return err
		}
		r.Check("they fit in 2 GB", peak < 2000, "%d MB at most, %d with all open, %d before", peak, open, idle)
		r.Fact("kB a stream", (open-idle)*1000/streams)
		spent, err := s.spent(ctx)
		r.Check("the ledger equals the provider's bill", spent == s.mock.Owed() && s.mock.Calls() == streams, "%v and %v, for %d calls", spent, s.mock.Owed(), s.mock.Calls())
		return err
	},
}
