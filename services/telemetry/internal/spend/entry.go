package spend

import (
	"encoding/binary"
	"strings"
	"time"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
)

// quarter is the grain of the roll-ups. Every time zone's offset is a multiple of it.
const quarter = int64(15 * time.Minute)

// series is what charges are rolled up by.
type series struct{ principal, model, tier, tool string }

func (s series) provider() string {
	provider, _, _ := strings.Cut(s.model, "/")
	return provider
}

func (s series) simulated() bool { return s.provider() == config.Simulator }

// The figures of a charge, or of a sum of charges.
const (
	charges = iota
	cost
	fees
	input
	cacheRead
	cacheWrite
	output
	reasoning
	figureCount
)

type figures [figureCount]int64

func figuresOf(c *pb.Charge) figures {
	usage := c.GetUsage()
	return figures{
		charges: 1, cost: int64(money.Of(c.GetCost())), fees: int64(money.Of(c.GetFees())),
		input: int64(c.GetInputTokens()), cacheRead: int64(usage.GetCacheReadTokens()), cacheWrite: int64(usage.GetCacheWriteTokens()),
		output: int64(c.GetOutputTokens()), reasoning: int64(usage.GetReasoningTokens()),
	}
}

func (f *figures) add(more *figures) {
	for i, n := range more {
		f[i] += n
	}
}

// position is an event's place in the journal: its commit, and its index there.
type position int64

const indexBits = 20

func positionOf(sequence uint64, index int) position {
	return position(sequence<<indexBits | uint64(index))
}

func (p position) commit() uint64 { return uint64(p >> indexBits) }
func (p position) index() int     { return int(p & (1<<indexBits - 1)) }

// entry is what a report needs of one charge. The journal has the rest.
// A roll-up is an entry too, with no position, time or run.
type entry struct {
	series   int
	position position
	// offset is the time since the start of its quarter.
	offset int64
	run    []byte
	figures
}

func (e *entry) appendTo(packed []byte) []byte {
	for _, n := range [...]int64{int64(e.series), int64(e.position), e.offset, int64(len(e.run))} {
		packed = binary.AppendUvarint(packed, uint64(n))
	}
	for _, n := range e.figures {
		packed = binary.AppendUvarint(packed, uint64(n))
	}
	return append(packed, e.run...)
}

// unpack gives each entry to a function, until that returns false. The entry is valid only during the call.
func unpack(packed []byte, each func(*entry) bool) error {
	var e entry
	var head [4 + figureCount]int64
	for len(packed) > 0 {
		for i := range head {
			n, size := binary.Uvarint(packed)
			if size <= 0 {
				return errDamaged
			}
			head[i], packed = int64(n), packed[size:]
		}
		if uint64(head[3]) > uint64(len(packed)) {
			return errDamaged
		}
		e = entry{int(head[0]), position(head[1]), head[2], packed[:head[3]], figures(head[4:])}
		if packed = packed[head[3]:]; !each(&e) {
			break
		}
	}
	return nil
}
