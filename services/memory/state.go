package memory

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/principal"
)

// state is the memory lane's machine: which entries exist, and how large they are. It has none of their text.
type state struct {
	entries map[string]*pb.MemoryState_Entry
	// bytes are by tenant.
	bytes map[string]int64
}

func newState() *state {
	return &state{entries: map[string]*pb.MemoryState_Entry{}, bytes: map[string]int64{}}
}

// NewMachine returns an empty machine of the memory lane, for verifying a journal.
func NewMachine() journal.Machine { return newState() }

func tenantOf(stored *pb.MemoryStored) string {
	return principal.Path(stored.GetScope().GetPrincipal()).Tenant()
}

func (s *state) Apply(event *pb.Event) error {
	switch kind := event.GetKind().(type) {
	case *pb.Event_MemoryStored:
		stored := kind.MemoryStored
		if old := s.entries[stored.GetSupersedes()]; old != nil {
			old.Superseded = true
		}
		s.entries[stored.GetId()] = &pb.MemoryState_Entry{Stored: stored}
		return s.grow(stored.GetId(), stored.GetContent().GetSize())
	case *pb.Event_MemoryEmbedded:
		return s.grow(kind.MemoryEmbedded.GetId(), kind.MemoryEmbedded.GetVectors().GetSize())
	case *pb.Event_MemoryForgotten:
		for _, id := range kind.MemoryForgotten.GetIds() {
			if err := s.grow(id, -s.entries[id].GetBytes()); err != nil {
				return err
			}
			delete(s.entries, id)
		}
		return nil
	}
	return fmt.Errorf("unknown event %T: upgrade this service", event.GetKind())
}

func (s *state) grow(id string, bytes int64) error {
	entry := s.entries[id]
	if entry == nil {
		return fmt.Errorf("record %s does not exist", id)
	}
	entry.Bytes += bytes
	s.bytes[tenantOf(entry.GetStored())] += bytes
	return nil
}

func (s *state) Snapshot() ([]byte, error) { return proto.Marshal(&pb.MemoryState{Entries: s.entries}) }

func (s *state) Restore(data []byte) error {
	restored := new(pb.MemoryState)
	if err := proto.Unmarshal(data, restored); err != nil {
		return err
	}
	for id, entry := range restored.GetEntries() {
		s.entries[id] = entry
		s.bytes[tenantOf(entry.GetStored())] += entry.GetBytes()
	}
	return nil
}
