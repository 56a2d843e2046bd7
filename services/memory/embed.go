package memory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/gen/stipend/v1/stipendv1connect"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/services/memory/internal/index"
)

const (
	// maxEmbedRunes keeps a text inside the window of the usual models. A longer one is embedded by its start.
	maxEmbedRunes = 6000
	// maxBatchBytes keeps a call below OpenAI's 300,000 tokens.
	maxBatchBytes = 256 << 10
)

// purchase buys the vectors of one request, and stops at its first refusal or failure.
type purchase struct {
	config.Embedder
	batch  int
	client stipendv1connect.EmbedServiceClient
	payer  *pb.Payer
	// known are vectors that need not be bought again, by their text.
	known map[string][]byte

	cost    money.Amount
	missing int
	reason  string
	refused bool
}

func (m *Memory) purchase(payer *pb.Payer) *purchase {
	embedder := m.Config.Load().Memory.Embedder
	p := &purchase{Embedder: embedder.Embedder, batch: embedder.Batch, client: m.Embedder, payer: payer, known: map[string][]byte{}}
	if payer == nil {
		p.reason = "this key lacks the run right, so it buys no vector"
	}
	return p
}

// reuse notes the vectors of an earlier version, most of whose chunks the next one usually keeps.
func (p *purchase) reuse(version *index.Version) {
	for i, v := range version.Vectors {
		if v != nil {
			p.known[index.Text(version.Content.GetChunks()[i])] = v.Bytes()
		}
	}
}

// buy makes one call. It gives no vectors if that, or an earlier call, was refused or failed.
func (p *purchase) buy(ctx context.Context, texts []string) (vectors [][]byte, err error) {
	if p.reason == "" {
		request := &pb.EmbedRequest{Payer: p.payer, Model: p.Model, Dimensions: int32(p.Dimensions)}
		for _, text := range texts {
			request.Texts = append(request.Texts, fmt.Sprintf("%.*s", maxEmbedRunes, text))
		}
		bought, err := p.client.Embed(ctx, request)
		if coded, ok := errors.AsType[*connect.Error](err); ok && ctx.Err() == nil {
			p.reason, p.refused = coded.Message(), coded.Code() == connect.CodeResourceExhausted
		} else if err != nil {
			return nil, err
		} else {
			p.cost, vectors = p.cost+money.Of(bought.GetCost()), bought.GetVectors()
			p.reason, p.refused = cmp.Or(bought.GetRefusal().GetReason(), bought.GetFailure()), bought.GetRefusal() != nil
		}
	}
	p.missing += len(texts) - len(vectors)
	return vectors, nil
}

func (p *purchase) report() *pb.Embedding {
	if p.Model == "" {
		return nil
	}
	return &pb.Embedding{Cost: p.cost.String(), Missing: int32(p.missing), Reason: p.reason, Refused: p.refused}
}

// lack is a chunk without a vector.
type lack struct {
	stored *pb.MemoryStored
	chunk  int32
	text   string
}

// embed gives entries the vectors that they lack, and says how many. Each call's are stored before the next call is made.
func (w *writer) embed(ctx context.Context, p *purchase, versions ...*index.Version) (embedded int, err error) {
	if p.Model == "" {
		return 0, nil
	}
	var toBuy, toCopy []lack
	var copies [][]byte
	for _, version := range versions {
		for i, chunk := range version.Content.GetChunks() {
			switch l := (lack{version.Stored, int32(i), index.Text(chunk)}); {
			case version.Vectors[i] != nil:
			case p.known[l.text] != nil:
				toCopy, copies = append(toCopy, l), append(copies, p.known[l.text])
			default:
				toBuy = append(toBuy, l)
			}
		}
	}
	// What has been paid for is stored, whether or not the caller stays.
	lasting := context.WithoutCancel(ctx)
	for err = w.attach(lasting, p.Space(), toCopy, copies); err == nil && len(toBuy) > 0; {
		var texts []string
		for size := 0; len(texts) < min(len(toBuy), p.batch) && size < maxBatchBytes; {
			texts, size = append(texts, toBuy[len(texts)].text), size+len(toBuy[len(texts)].text)
		}
		if _, err = w.lane.Update(func(*journal.Tx) error { return cmp.Or(ctx.Err(), w.room(tenantOf(toBuy[0].stored), 0)) }); err != nil {
			break
		}
		var vectors [][]byte
		if vectors, err = p.buy(lasting, texts); err == nil {
			err = w.attach(lasting, p.Space(), toBuy, vectors)
		}
		toBuy, embedded = toBuy[len(texts):], embedded+len(vectors)
	}
	return embedded, err
}

// attach commits vectors for the first chunks of a list, in which an entry's chunks stand together.
func (w *writer) attach(ctx context.Context, space string, chunks []lack, vectors [][]byte) error {
	var events []*pb.Event
	for len(vectors) > 0 {
		stored, content := chunks[0].stored, &pb.MemoryVectors{Space: space, Vectors: map[int32][]byte{}}
		for ; len(vectors) > 0 && chunks[0].stored == stored; chunks, vectors = chunks[1:], vectors[1:] {
			content.Vectors[chunks[0].chunk] = vectors[0]
		}
		ref, err := w.put(ctx, stored.GetId(), content)
		if err != nil {
			return err
		}
		events = append(events, &pb.Event{Tenant: tenantOf(stored), Kind: &pb.Event_MemoryEmbedded{MemoryEmbedded: &pb.MemoryEmbedded{Id: stored.GetId(), Vectors: ref}}})
	}
	var forgotten []string // since their vectors were asked for
	err := w.lane.Commit(ctx, func(tx *journal.Tx) error {
		tx.Emit(slices.DeleteFunc(events, func(event *pb.Event) bool {
			id := event.GetMemoryEmbedded().GetId()
			if w.state.entries[id] == nil {
				forgotten = append(forgotten, id)
			}
			return w.state.entries[id] == nil
		})...)
		return nil
	})
	if err == nil && len(forgotten) > 0 {
		w.eraser.add(forgotten...)
	}
	return err
}
