package executor

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/schema"
	"github.com/stipend-run/stipend/services/executor/internal/tools"
)

// settleWithin is how long after its call's longest time a hold becomes unconfirmed.
const settleWithin = time.Minute

// use is one tool call of a task. Each step is on disk before the next has any effect:
// called, approved, held, started, ended, settled. After a restart, it goes on from the last.
type use struct {
	*driver
	// toolCall is what the journal had when the call was taken up, and what has been added since.
	toolCall
	// tool is nil if there is none by the name.
	tool *tools.Tool
	// barred, if set, is how the call ends without being tried.
	barred *pb.ToolEnded
	// admission has what the ledger needs to know of the call's place in the graph.
	admission     *pb.HoldToolRequest
	needsApproval bool
	// agent is the node's named agent, if it has one.
	agent string
	// rides lets the end of a free call ride a later commit: recovery would repeat the call, and whatever reads its output commits on this lane first.
	rides bool
	// halted is set if the call cost more than its hold.
	halted string
}

// want journals a call, unless it is there. Its arguments are kept in one form, so that what a person reads is what is sent.
func (t *task) want(number int, turn int32, name, arguments string, tool *tools.Tool) (*use, error) {
	called := &pb.ToolCalled{NodeId: t.spec.GetId(), CallId: fmt.Sprint(t.spec.GetId(), ":", number), Tool: name, Arguments: arguments, Turn: turn}
	if value, err := schema.Decode(cmp.Or(strings.TrimSpace(arguments), "{}")); err == nil {
		called.Arguments, _ = schema.Encode(value) // it came from JSON
		tool = tool.For(value)
	}
	u := &use{driver: t.driver, tool: tool, agent: t.spec.GetAgent(), admission: &pb.HoldToolRequest{Depth: t.depth, FanOut: t.fanOut}}
	if tool != nil {
		called.Kind, u.needsApproval = tool.Kind, tool.Approved()
	}
	_, err := u.lane.Update(func(tx *journal.Tx) error {
		if !u.live(called.GetNodeId()) {
			return context.Canceled
		} else if u.calls[called.GetCallId()] == nil {
			tx.Emit(event(u.ref, &pb.Event{Kind: &pb.Event_ToolCalled{ToolCalled: called}}))
		}
		u.toolCall = *u.calls[called.GetCallId()]
		u.needsApproval = u.needsApproval || u.approvals[called.GetCallId()] != nil // whatever the configuration says by now
		return nil
	})
	return u, err
}

// make takes the call to its end. After an error, the node was canceled or the server is stopping.
func (u *use) make(ctx context.Context) error {
	switch {
	case u.result != nil:
		return u.settle()
	case u.attempt != nil && (u.tool == nil || !*u.tool.SafeToRepeat):
		return u.interrupted(ctx)
	case u.attempt != nil:
		if err := u.settle(); err != nil { // nobody knows what the lost attempt cost
			return err
		}
	case u.barred != nil:
		return u.end(u.barred)
	}
	call := u.call()
	if call.Arguments == nil {
		return u.fail(pb.ToolState_TOOL_STATE_FAILED, "the arguments are not a JSON object")
	} else if err := u.tool.Arguments.Check(call.Arguments); err != nil {
		return u.fail(pb.ToolState_TOOL_STATE_FAILED, "the arguments do not match the tool's schema: "+clip(err.Error(), outcomeBytes))
	}
	if u.needsApproval {
		rejection, err := u.approve(ctx, &pb.Approval{
			NodeId: u.called.GetNodeId(), CallId: call.ID, Tool: u.called.GetTool(), Arguments: u.called.GetArguments(), Price: u.tool.Price.String(),
		})
		if err != nil {
			return err
		} else if rejection != "" {
			return u.fail(pb.ToolState_TOOL_STATE_REJECTED, rejection)
		}
	}
	held, err := u.hold(ctx)
	switch refusal := held.GetRefusal(); {
	case err != nil:
		return err
	case refusal.GetDecision() == pb.Decision_DECISION_SKIP:
		return u.fail(pb.ToolState_TOOL_STATE_SKIPPED, refusal.GetReason())
	case refusal != nil:
		return u.fail(pb.ToolState_TOOL_STATE_REFUSED, refusal.GetReason())
	}
	if u.tool.Timeout > 0 { // one without is a sub-run or a remote task, which outlasts a restart
		if !u.lane.enter() {
			<-u.lane.life.Done() // the lane's next owner makes the call, under this same hold
			return u.lane.life.Err()
		}
		defer u.lane.busy.Done()
	}
	if err := u.start(held.GetHoldId()); err != nil {
		return err
	}
	call.Started, call.Held = u.startedAt, money.Of(u.attempt.GetHeld())
	return u.finish(ctx, u.tool.Run(ctx, call))
}

func (u *use) call() *tools.Call {
	call := u.executor.tools.NewCall()
	value, _ := schema.Decode(u.called.GetArguments())
	call.Arguments, _ = value.(map[string]any)
	call.ID, call.Tenant, call.MaxOutput, call.Life = u.called.GetCallId(), u.ref.GetTenant(), u.config.Tools.MaxOutputBytes, u.lane.life
	call.Key = fmt.Sprintf("stipend-%.12x", sha256.Sum256([]byte(u.ref.GetId()+"/"+call.ID)))
	call.Started, call.Resource, call.Held, call.Currency = u.startedAt, u.resource, money.Of(u.attempt.GetHeld()), u.config.Pricing.Currency
	call.Payer, call.Agent = &pb.Payer{Principal: string(u.payer()), Run: u.ref, NodeId: u.called.GetNodeId(), Kind: u.called.GetKind()}, u.agent
	call.Created = func(id string) error {
		created := &pb.ResourceCreated{NodeId: u.called.GetNodeId(), CallId: call.ID, ResourceId: id}
		return u.commit(call.Life, &pb.Event{Kind: &pb.Event_ResourceCreated{ResourceCreated: created}})
	}
	return call
}

func (u *use) hold(ctx context.Context) (*pb.HoldToolResponse, error) {
	request := u.admission
	request.NodeId, request.CallId, request.Attempt = u.called.GetNodeId(), u.called.GetCallId(), u.attempt.GetAttempt()+1
	request.Tool, request.Kind, request.Amount = u.tool.Name, cmp.Or(request.GetKind(), u.tool.Kind), u.tool.Price.String()
	request.Timeout = durationpb.New(u.tool.Lasts + settleWithin)
	return u.holdTool(ctx, request)
}

func (d *driver) holdTool(ctx context.Context, request *pb.HoldToolRequest) (held *pb.HoldToolResponse, err error) {
	request.Run = d.ref
	err = d.funded(ctx, request.GetNodeId(), func(pause bool) (*pb.Refusal, error) {
		request.Pause = pause
		// The hold's id must come back even if the node is canceled meanwhile, or nobody would free it.
		held, err = persist(ctx, func(_ context.Context, request *pb.HoldToolRequest) (*pb.HoldToolResponse, error) {
			return d.executor.Controller.HoldTool(d.lane.life, request)
		}, request)
		return held.GetRefusal(), err
	})
	return held, err
}

func (u *use) start(holdID string) error {
	started := &pb.ToolStarted{NodeId: u.called.GetNodeId(), CallId: u.called.GetCallId(), Attempt: u.admission.GetAttempt(), HoldId: holdID, Held: u.admission.GetAmount()}
	err := u.lane.Commit(u.lane.life, func(tx *journal.Tx) error {
		if !u.live(started.GetNodeId()) {
			return context.Canceled
		}
		tx.Emit(event(u.ref, &pb.Event{Kind: &pb.Event_ToolStarted{ToolStarted: started}}))
		u.attempt, u.startedAt = started, tx.Now
		return nil
	})
	if errors.Is(err, context.Canceled) && holdID != "" && u.attempt != started {
		_, _ = u.executor.Controller.SettleTool(u.lane.life, &pb.SettleToolRequest{ // or else its deadline closes it
			Run: u.ref, HoldId: holdID, Release: true, Note: "the tool was never called",
		})
	}
	return err
}

// interrupted ends a call that an earlier process started, and does not make it again.
func (u *use) interrupted(ctx context.Context) error {
	return u.finish(ctx, u.tool.Interrupted(ctx, u.call()))
}

func (u *use) finish(ctx context.Context, result tools.Result) error {
	stopping := u.lane.life.Err()
	if result.Unfinished || stopping != nil && result.Err != nil {
		return stopping // the next start takes it up
	}
	ended := &pb.ToolEnded{State: pb.ToolState_TOOL_STATE_SUCCEEDED, Output: result.Output, Source: result.Source, Fatal: result.Fatal, Exhausted: result.Exhausted}
	switch {
	case result.Err == nil:
	case errors.Is(ctx.Err(), context.Canceled):
		ended.State, ended.Error = pb.ToolState_TOOL_STATE_CANCELED, result.Err.Error()
	case result.Lost && (u.tool == nil || !*u.tool.SafeToRepeat):
		ended.State, ended.Error = pb.ToolState_TOOL_STATE_OUTCOME_UNKNOWN, "its outcome is unknown, and it is not made again: "+result.Err.Error()
	default:
		ended.State, ended.Error = pb.ToolState_TOOL_STATE_FAILED, result.Err.Error()
	}
	if u.attempt.GetHoldId() != "" && result.Bill == tools.AtPrice {
		ended.Cost = u.tool.Price.String()
	} else if u.attempt.GetHoldId() != "" && result.Bill != tools.Unknown {
		ended.Cost = result.Cost.String()
	}
	return u.end(ended)
}

func (u *use) fail(state pb.ToolState, why string) error {
	return u.end(&pb.ToolEnded{State: state, Error: why})
}

func (u *use) end(ended *pb.ToolEnded) error {
	ended.NodeId, ended.CallId = u.called.GetNodeId(), u.called.GetCallId()
	ticket, err := u.lane.Update(func(tx *journal.Tx) error {
		if u.attempt == nil && !u.live(ended.GetNodeId()) {
			return context.Canceled
		}
		tx.Emit(event(u.ref, &pb.Event{Kind: &pb.Event_ToolEnded{ToolEnded: ended}}))
		return nil
	})
	if err == nil && (!u.rides || u.attempt.GetHoldId() != "" || ended.GetState() != pb.ToolState_TOOL_STATE_SUCCEEDED) {
		err = ticket.Wait(u.lane.life)
	}
	if err != nil {
		return err
	}
	u.result = ended
	return u.settle()
}

// settle closes the latest attempt's hold as the call's end says. Repeating that changes nothing.
func (u *use) settle() error {
	request := &pb.SettleToolRequest{Run: u.ref, HoldId: u.attempt.GetHoldId(), Cost: u.result.GetCost()}
	switch {
	case request.GetHoldId() == "":
		return nil
	case request.GetCost() == "":
		request.Note = clip(cmp.Or(u.result.GetError(), "no cost was reported"), outcomeBytes)
	case request.GetCost() == "0" && u.result.GetError() != "":
		request.Release, request.Note = true, clip(u.result.GetError(), outcomeBytes)
	}
	life := u.lane.life
	response, err := persist(life, u.executor.Controller.SettleTool, request)
	u.halted = response.GetHalted()
	return err
}

// tidy ends the calls that a node has started and will not come back to, and settles what they cost.
func (d *driver) tidy(ctx context.Context, node string, ids []string) {
	for _, id := range ids {
		u := &use{driver: d}
		d.lane.read(func() { u.toolCall = *d.calls[id] })
		var err error
		if u.result != nil {
			err = u.settle()
		} else {
			name := u.called.GetTool()
			if d.config.Tools.Resources[name] != nil || d.config.Tools.Peers[name] != nil { // only these leave anything behind
				found, _ := d.executor.tools.Find(ctx, &d.config.Tools, "", name)
				u.tool = append(found, nil)[0]
			}
			ending, cancel := context.WithCancel(ctx)
			if d.config.Tools.Peers[name] != nil { // its task is canceled, not waited for
				cancel()
			}
			err = u.interrupted(ending)
			cancel()
		}
		if err != nil && d.lane.life.Err() == nil {
			d.executor.Log.Error("a tool call cannot be ended", "run", d.ref.GetId(), "node", node, "call", id, "error", err)
		}
	}
}
