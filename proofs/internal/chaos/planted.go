package chaos

import (
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// bug changes a sound journal into the one that a faulty Stipend would have written. The checker must then report a promise as broken.
// The wrong journal procedures themselves are run, and caught, by the simulation in `make test`.
type bug struct {
	name, promise string
	// at picks the event, and into gives what stands in its place.
	at   func(*evidence, *pb.Event) bool
	into func(*pb.Event) []*pb.Event
}

func dropped(*pb.Event) []*pb.Event   { return nil }
func doubled(e *pb.Event) []*pb.Event { return []*pb.Event{e, e} }

func changed(change func(*pb.Event)) func(*pb.Event) []*pb.Event {
	return func(e *pb.Event) []*pb.Event {
		e = proto.CloneOf(e)
		change(e)
		return []*pb.Event{e}
	}
}

// heldAgain follows an event with another hold in its run.
func heldAgain(hold func(*pb.Event) *pb.Hold) func(*pb.Event) []*pb.Event {
	return func(e *pb.Event) []*pb.Event {
		return []*pb.Event{e, {RunId: e.GetRunId(), Kind: &pb.Event_Held{Held: hold(e)}}}
	}
}

func isHold(_ *evidence, e *pb.Event) bool   { return e.GetHeld() != nil }
func isBought(_ *evidence, e *pb.Event) bool { return e.GetCharged().GetResult() != nil }

func isAnswered(ev *evidence, e *pb.Event) bool {
	return e.GetCharged().GetCharge().GetProviderRequestId() == ev.told.calls[0].requestID
}

var bugs = []bug{
	{"a duplicate's acknowledgement (Nats-Msg-Id) tells a fenced writer that it succeeded", kept, isAnswered, dropped},
	{"10071 or 10164 is read as rejected, and the stored commit is decided again", kept, isHold, doubled},
	{"absence from the leader is read as rejected, and a settlement is sent again", kept, isBought, doubled},
	{"a claim has no nonce, and two owners of one epoch each grant what is left", ceilings, isHold, heldAgain(func(*pb.Event) *pb.Hold { return &pb.Hold{Id: "twin", Amount: projectCap} })},
	{"a takeover has no marker, and starves, so a run never goes on", ends, func(_ *evidence, e *pb.Event) bool { return e.GetRunEnded() != nil }, dropped},
	{"a billed call's hold is released", metered, isAnswered, changed(func(e *pb.Event) {
		e.Kind = &pb.Event_Released{Released: &pb.Released{HoldId: e.GetCharged().GetCharge().GetId()}}
	})},
	{"a charge is rounded away", metered, isBought, changed(func(e *pb.Event) { e.GetCharged().Charge.Cost = "0" })},
	{"an overrun is not recorded", ceilings, isBought, changed(func(e *pb.Event) { e.GetCharged().Charge.Cost, e.GetCharged().Charge.Overrun = "9", false })},
	{"recovery forgets a settled result", once, isBought, heldAgain(func(e *pb.Event) *pb.Hold {
		return &pb.Hold{Id: "again", Amount: "0", NodeId: e.GetCharged().GetCharge().GetNodeId(), Turn: e.GetCharged().GetCharge().GetTurn()}
	})},
}

// missed lists the bugs that the checker does not catch.
func (e *evidence) missed() (names []string) {
	sound := e.check()
	for _, bug := range bugs {
		faulty := *e
		if i := slices.IndexFunc(e.journal, func(event *pb.Event) bool { return bug.at(e, event) }); i >= 0 {
			faulty.journal = slices.Concat(e.journal[:i], bug.into(e.journal[i]), e.journal[i+1:])
		}
		if len(faulty.check()[bug.promise]) <= len(sound[bug.promise]) {
			names = append(names, bug.name)
		}
	}
	return names
}
