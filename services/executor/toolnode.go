package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/schema"
	"github.com/stipend-run/stipend/services/executor/internal/tools"
)

// checkTool completes a node of the tool skill.
func (c *checker) checkTool(spec *pb.NodeSpec) error {
	switch name := spec.GetTool(); {
	case name == "":
		return errors.New("give the tool to call")
	case c.config.Tools.MCP[name] != nil:
		return fmt.Errorf("%s is an MCP server: name one of its tools, like %s%sTOOL", name, name, config.MCPSeparator)
	case spec.GetKind() == "":
		spec.Kind = c.config.Tools.On[name].Kind
	}
	return c.config.Tools.Check(spec.GetTool(), c.payer)
}

// callTool is the tool skill: one call, with no model.
func (t *task) callTool(ctx context.Context) outcome {
	arguments, err := t.arguments()
	if err != nil {
		return failure(err)
	}
	return t.callWith(ctx, arguments)
}

func (t *task) callWith(ctx context.Context, arguments string) outcome {
	d := t.driver
	found, err := d.executor.tools.Find(ctx, &d.config.Tools, d.payer(), t.spec.GetTool())
	if err != nil {
		return failure(err)
	}
	return t.callOnly(ctx, found[0], arguments)
}

// callOnly makes the one tool call that is all of a node's work.
func (t *task) callOnly(ctx context.Context, tool *tools.Tool, arguments string) outcome {
	u, err := t.want(1, 0, tool.Name, arguments, tool)
	if err != nil {
		return failure(err)
	}
	u.admission.Hops, u.admission.Kind, u.needsApproval = t.hops(), t.spec.GetKind(), u.needsApproval || t.spec.GetNeedsApproval()
	u.rides = t.amongTools && *tool.SafeToRepeat
	if err := u.make(ctx); err != nil {
		return failure(err)
	}
	end := &pb.NodeEnded{State: pb.NodeState_NODE_STATE_FAILED, Error: u.result.GetError(), Exhausted: cmp.Or(u.halted, u.result.GetExhausted())}
	switch u.result.GetState() {
	case pb.ToolState_TOOL_STATE_SUCCEEDED:
		end.State, end.Output = pb.NodeState_NODE_STATE_SUCCEEDED, new(u.result.GetOutput())
	case pb.ToolState_TOOL_STATE_SKIPPED:
		end.State = pb.NodeState_NODE_STATE_SKIPPED
	case pb.ToolState_TOOL_STATE_REFUSED:
		end.State, end.Exhausted = pb.NodeState_NODE_STATE_REFUSED, u.result.GetError()
	default:
	}
	return outcome{end: end}
}

// arguments puts parents' outputs in the node's arguments. A placeholder that names no parent is text like any other.
func (t *task) arguments() (string, error) {
	var missing error
	filled := tools.Fill(t.spec.GetInput().GetArguments().AsMap(), func(id string) any {
		if i := slices.IndexFunc(t.inputs, func(in input) bool { return in.from == id }); i >= 0 {
			return t.inputs[i].text
		} else if slices.Contains(t.absent, id) {
			missing = fmt.Errorf("its arguments need the output of %s, which did not succeed", id)
		}
		return "{{" + id + "}}"
	})
	text, err := schema.Encode(filled)
	return text, errors.Join(missing, err)
}
