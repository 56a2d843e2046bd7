package journal

import (
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

var eventsField = new(pb.Commit).ProtoReflect().Descriptor().Fields().ByName("events").Number()

// Tx is one turn with a lane's machine. It is valid only inside [Lane.Update].
type Tx struct {
	// Now is the lane's time, which never goes backwards.
	Now time.Time

	lane   *Lane
	ticket *Ticket
	stamp  *timestamppb.Timestamp
	err    error
}

// Emit stamps events with the time, applies them, and queues them for the next commit.
// The machine may keep them, so nobody changes them afterwards.
func (tx *Tx) Emit(events ...*pb.Event) {
	for _, event := range events {
		if tx.err != nil {
			return
		}
		if tx.ticket == nil {
			tx.ticket, tx.stamp = tx.lane.batch(), timestamppb.New(tx.Now)
		}
		event.Time = tx.stamp
		body, err := appendEvent(tx.ticket.body, event)
		if err != nil {
			// Text from a header or a provider may not be UTF-8, which protobuf demands.
			mendText(event)
			body, err = appendEvent(tx.ticket.body, event)
		}
		if tx.err = err; err == nil {
			tx.ticket.body, tx.err = body, tx.lane.machine.Apply(event)
		}
	}
}

func appendEvent(body []byte, event *pb.Event) ([]byte, error) {
	body = protowire.AppendTag(body, eventsField, protowire.BytesType)
	body = protowire.AppendVarint(body, uint64(proto.Size(event)))
	return proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(body, event)
}

func mendText(event *pb.Event) {
	_ = protorange.Range(event.ProtoReflect(), func(path protopath.Values) error {
		last := path.Index(-1)
		text, ok := last.Value.Interface().(string)
		if mended := strings.ToValidUTF8(text, "\uFFFD"); ok && mended != text {
			switch parent, value := path.Index(-2).Value, protoreflect.ValueOfString(mended); last.Step.Kind() {
			case protopath.FieldAccessStep:
				parent.Message().Set(last.Step.FieldDescriptor(), value)
			case protopath.ListIndexStep:
				parent.List().Set(last.Step.ListIndex(), value)
			default:
			}
		}
		return nil
	})
}
