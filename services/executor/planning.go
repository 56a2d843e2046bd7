package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
)

// outcomeBytes is how much of each node's output the planner is shown.
const outcomeBytes = 600

// proposal is the planner's answer to one request.
type proposal struct {
	request  *pb.PlanRequest
	response *pb.PlanResponse
	err      error
}

// plan asks the planner, if the run has begun or a node has ended since it was last asked. Nodes go on meanwhile.
func (d *driver) plan(ctx context.Context) error {
	if !d.planned() || d.planning || d.finished || d.exhausted != "" || d.patches > 0 && len(d.outcomes) == 0 {
		return nil
	}
	limits := d.config.Runtime.Planner
	room := min(limits.MaxFanOut, limits.MaxNodes-len(d.graph.Nodes()))
	if d.plans >= limits.MaxRounds || room <= 0 {
		if d.answer != nil { // the plan is whole, and only cannot change any more
			return nil
		}
		return d.patch(ctx, &pb.Patched{Exhausted: fmt.Sprintf(
			"the planner reached its limit of %d rounds or %d nodes (planner.max_rounds, planner.max_nodes)", limits.MaxRounds, limits.MaxNodes)})
	}

	request := &pb.PlanRequest{
		Run: d.ref, Goal: d.started.GetPrompt(), Planner: d.planner, Round: d.patches + 1, Ladder: d.started.GetLadder(),
		Ended: slices.Clone(d.outcomes), Room: int32(room), Rejections: slices.Clone(d.rejections),
	}
	if len(d.rejections) > limits.MaxRepairs {
		request.Planner = pb.Planner_PLANNER_DETERMINISTIC
	}
	for _, node := range d.graph.Nodes() {
		shown := &pb.Node{
			Id: node.ID(), Skill: node.Spec.GetSkill(), Tier: node.Spec.GetTier(), State: node.State,
			Output: clip(d.output(node), outcomeBytes), Error: clip(node.End.GetError(), outcomeBytes),
		}
		for _, parent := range node.Parents {
			shown.After = append(shown.After, parent.ID())
		}
		request.Nodes = append(request.Nodes, shown)
	}
	d.planning = true
	go func() {
		var response *pb.PlanResponse
		d.offer(ctx, request)
		err := d.funded(ctx, "", func(pause bool) (_ *pb.Refusal, err error) {
			request.Pause = pause
			response, err = persist(ctx, d.executor.Planner.Plan, request)
			return response.GetPaused(), err
		})
		d.proposed <- proposal{request, response, err}
	}()
	return nil
}

// consider applies a proposal if it is legal now. If not, the round is asked again, with the reason.
func (d *driver) consider(ctx context.Context, p proposal) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	patched := &pb.Patched{
		Patch: p.response.GetPatch(), Planner: p.response.GetPlanner(), Exhausted: p.response.GetExhausted(), Triggers: int32(len(p.request.GetEnded())),
	}
	err := p.err
	if invalid := p.response.GetInvalid(); invalid != "" {
		err = errors.New(invalid)
	} else if err == nil {
		err = d.checkPatch(patched.GetPatch(), int(p.request.GetRoom()))
	}
	switch {
	case err == nil:
		return d.patch(ctx, patched)
	case p.request.GetPlanner() == pb.Planner_PLANNER_DETERMINISTIC: // nobody is left to ask
		return d.patch(ctx, &pb.Patched{Patch: &pb.GraphPatch{Finish: true, Reason: "the planner failed: " + clip(err.Error(), outcomeBytes)}})
	}
	return d.commit(ctx, &pb.Event{Kind: &pb.Event_PatchRejected{PatchRejected: &pb.PatchRejected{Round: d.patches + 1, Reason: clip(err.Error(), outcomeBytes)}}})
}

// checkPatch holds a planner to the bounds, and to one answer that runs last. It fills in the nodes' defaults.
func (d *driver) checkPatch(patch *pb.GraphPatch, room int) error {
	answer := ""
	if d.answer != nil {
		answer = d.answer.ID()
	}
	for _, spec := range patch.GetAdd() {
		if spec.GetSkill() != graph.Answer {
			room--
		} else if answer != "" {
			return fmt.Errorf("node %q is a second answer: %q is the first", spec.GetId(), answer)
		} else {
			answer, spec.Kind = spec.GetId(), ""
		}
		if err := d.checker().node(spec); err != nil {
			return err
		}
	}
	if room < 0 {
		return fmt.Errorf("the patch adds %d nodes too many", -room)
	}
	if answer != "" && (slices.Contains(patch.GetCancel(), answer) || slices.Contains(patch.GetWait(), answer) ||
		slices.ContainsFunc(graph.Edges(patch), func(e *pb.GraphPatch_Edge) bool { return e.GetFrom() == answer })) {
		return fmt.Errorf("the answer, %q, runs last: it cannot be canceled, parked or followed", answer)
	}
	return d.graph.Check(patch)
}

// patch commits a legal patch. Its nodes' requests depend on it, so it is on disk before they start.
func (d *driver) patch(ctx context.Context, patched *pb.Patched) error {
	patched.Round = d.patches + 1
	if patch := patched.GetPatch(); patch.GetFinish() {
		patch.Cancel, patch.Wait, patch.Resume = slices.Compact(slices.Sorted(slices.Values(append(patch.Cancel, d.unfinished()...)))), nil, nil
	}
	err := d.commit(ctx, &pb.Event{Kind: &pb.Event_Patched{Patched: patched}})
	for _, id := range patched.GetPatch().GetCancel() {
		d.release(id)
	}
	return err
}

// unfinished lists the live nodes, the answer aside.
func (d *driver) unfinished() (ids []string) {
	for _, node := range d.graph.Nodes() {
		if !graph.Ended(node.State) && node != d.answer {
			ids = append(ids, node.ID())
		}
	}
	return ids
}

// conclude starts the answer of a planned run that has nothing else to do. It adds one if the planner has not, and drops what is parked.
func (d *driver) conclude(ctx context.Context) error {
	if d.answer == nil || len(d.unfinished()) > 0 {
		patch := &pb.GraphPatch{Finish: true, Reason: cmp.Or(d.exhausted, "nothing else is left to run")}
		if d.answer == nil {
			spec := &pb.NodeSpec{Id: graph.Answer, Skill: graph.Answer}
			if err := d.checker().node(spec); err != nil {
				return d.stop(ctx, pb.RunState_RUN_STATE_FAILED, err.Error())
			}
			for n := 2; d.graph.Node(spec.GetId()) != nil; n++ {
				spec.Id = fmt.Sprint(graph.Answer, n)
			}
			for _, node := range d.findings() {
				spec.After = append(spec.After, node.ID())
			}
			patch.Add = []*pb.NodeSpec{spec}
		}
		if err := d.patch(ctx, &pb.Patched{Patch: patch}); err != nil {
			return err
		}
	}
	return d.start(ctx, d.answer)
}
