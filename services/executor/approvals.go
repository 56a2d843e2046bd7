package executor

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/schema"
)

// approvalMark stands between a run's id and the number of one of its approvals.
const approvalMark = ".a"

// approve asks a person, unless the journal shows that it has, and waits for the answer.
// It returns "" for a yes, and otherwise why not.
func (d *driver) approve(ctx context.Context, want *pb.Approval) (rejection string, err error) {
	var a *approval
	if err := d.lane.Commit(ctx, func(tx *journal.Tx) error {
		if !d.live(want.GetNodeId()) {
			return context.Canceled
		}
		if d.approvals[subject(want)] == nil {
			sum := sha256.Sum256([]byte(want.GetTool() + "\x00" + want.GetArguments()))
			want.Id, want.RunId, want.Digest = fmt.Sprint(d.ref.GetId(), approvalMark, len(d.approvals)+1), d.ref.GetId(), hex.EncodeToString(sum[:])
			want.Expires = timestamppb.New(tx.Now.Add(d.config.Agents.ApprovalTimeout))
			tx.Emit(event(d.ref, &pb.Event{Kind: &pb.Event_ApprovalRequested{ApprovalRequested: want}}))
		}
		a = d.approvals[subject(want)]
		return nil
	}); err != nil {
		return "", err
	}
	defer time.AfterFunc(time.Until(a.asked.GetExpires().AsTime()), func() {
		_, _ = d.lane.Update(func(tx *journal.Tx) error { // on a lane that has failed, the next start lets it expire
			if a.resolved == nil && d.live(want.GetNodeId()) {
				d.resolve(tx, a, &pb.ApprovalResolved{State: pb.ApprovalState_APPROVAL_STATE_EXPIRED})
			}
			return nil
		})
	}).Stop()
	if err := d.park(ctx, &wait{node: want.GetNodeId(), approval: a.asked, over: func() bool { return a.resolved != nil }}); err != nil {
		return "", err
	}
	switch answer := a.resolved; {
	case answer.GetState() == pb.ApprovalState_APPROVAL_STATE_EXPIRED:
		return "nobody approved it in time", nil
	case answer.GetState() == pb.ApprovalState_APPROVAL_STATE_REJECTED && answer.GetReason() != "":
		return "a person rejected it: " + answer.GetReason(), nil
	case answer.GetState() == pb.ApprovalState_APPROVAL_STATE_REJECTED:
		return "a person rejected it", nil
	case a.asked.GetArguments() != want.GetArguments() || a.asked.GetTool() != want.GetTool():
		return "", errors.New("what was approved is not what would be done")
	}
	return "", nil
}

// live reports whether a node has not ended, which it has once its run is stopping. The caller holds the lane's lock.
func (r *run) live(node string) bool { return !graph.Ended(r.graph.Node(node).State) }

func (d *driver) resolve(tx *journal.Tx, a *approval, answer *pb.ApprovalResolved) {
	answer.ApprovalId, answer.NodeId, answer.CallId = a.asked.GetId(), a.asked.GetNodeId(), a.asked.GetCallId()
	tx.Emit(event(d.ref, &pb.Event{Kind: &pb.Event_ApprovalResolved{ApprovalResolved: answer}}))
	d.resume(tx)
}

// approveNode shows a person all that a node is given: its own input, and its parents' outputs.
func (t *task) approveNode(ctx context.Context) (rejection string, err error) {
	data, err := protojson.Marshal(t.spec.GetInput())
	if err != nil {
		return "", err
	}
	own, err := schema.Decode(string(data))
	if err != nil {
		return "", err
	}
	outputs := map[string]string{}
	for _, in := range t.inputs {
		outputs[in.from] = in.text
	}
	arguments, err := schema.Encode(map[string]any{"input": own, "outputs": outputs})
	if err != nil {
		return "", err
	}
	return t.driver.approve(ctx, &pb.Approval{NodeId: t.spec.GetId(), Tool: t.spec.GetSkill(), Arguments: arguments})
}
