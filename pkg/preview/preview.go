// Package preview carries the text of replies that are still arriving, on core NATS.
//
// A preview may be lost, late or repeated, and delays no call. Each piece states
// its offset, so a reader can always tell. The journal holds the final text.
package preview

import (
	"iter"
	"sync"
	"unicode/utf8"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

const (
	// A message on askSubject names a run, and has its open replies sent again from their start.
	askSubject = "preview.ask"
	runSubject = "preview.run."
	// pieceBytes keeps a piece below NATS's default payload limit, even when it is escaped as JSON.
	pieceBytes = 128 << 10
)

// Pieces cuts text, between characters, into pieces that fit a message.
func Pieces(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for rest := text; rest != ""; {
			n := min(len(rest), pieceBytes)
			for n < len(rest) && n > pieceBytes-utf8.UTFMax && !utf8.RuneStart(rest[n]) {
				n--
			}
			if !yield(rest[:n]) {
				return
			}
			rest = rest[n:]
		}
	}
}

// Publisher sends the previews of one process's calls.
type Publisher struct {
	conn *nats.Conn
	asks *nats.Subscription

	mu   sync.Mutex
	open map[string]map[*Draft]bool // by run
}

// NewPublisher answers late readers until it is closed.
func NewPublisher(conn *nats.Conn) (p *Publisher, err error) {
	p = &Publisher{conn: conn, open: map[string]map[*Draft]bool{}}
	p.asks, err = conn.Subscribe(askSubject, func(msg *nats.Msg) {
		p.mu.Lock()
		defer p.mu.Unlock()
		for d := range p.open[string(msg.Data)] {
			d.mu.Lock()
			d.send(0, string(d.text))
			d.mu.Unlock()
		}
	})
	return p, err
}

// Close stops answering.
func (p *Publisher) Close() { _ = p.asks.Unsubscribe() }

// Draft is the reply to one call, as far as it has come.
type Draft struct {
	publisher *Publisher
	runID     string

	mu     sync.Mutex
	holdID string
	text   []byte
}

// Open starts a call's draft. The caller closes it.
func (p *Publisher) Open(runID string) *Draft {
	d := &Draft{publisher: p, runID: runID}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open[runID] == nil {
		p.open[runID] = map[*Draft]bool{}
	}
	p.open[runID][d] = true
	return d
}

// Begin starts the draft afresh, for a new attempt.
func (d *Draft) Begin(hold *pb.Hold) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.holdID, d.text = hold.GetId(), nil
}

// Add sends the reply's next piece.
func (d *Draft) Add(text string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.send(len(d.text), text)
	d.text = append(d.text, text...)
}

func (d *Draft) send(offset int, text string) {
	for piece := range Pieces(text) {
		if data, err := proto.Marshal(&pb.Preview{RunId: d.runID, HoldId: d.holdID, Offset: int32(offset), Text: []byte(piece)}); err == nil {
			_ = d.publisher.conn.Publish(runSubject+d.runID, data) // a reader makes up for a lost piece from the journal
		}
		offset += len(piece)
	}
}

// Close forgets the draft.
func (d *Draft) Close() {
	p := d.publisher
	p.mu.Lock()
	defer p.mu.Unlock()
	if delete(p.open[d.runID], d); len(p.open[d.runID]) == 0 {
		delete(p.open, d.runID)
	}
}

// Subscribe hears a run's previews, those of its open replies from their start. The id is one that the journal has.
func Subscribe(conn *nats.Conn, runID string, hear func(*pb.Preview)) (*nats.Subscription, error) {
	subscription, err := conn.Subscribe(runSubject+runID, func(msg *nats.Msg) {
		if piece := new(pb.Preview); proto.Unmarshal(msg.Data, piece) == nil {
			hear(piece)
		}
	})
	if err == nil {
		_ = conn.Publish(askSubject, []byte(runID)) // unanswered, a reply is shown when it is settled
	}
	return subscription, err
}
