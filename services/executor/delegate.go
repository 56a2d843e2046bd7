package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/schema"
	"github.com/stipend-run/stipend/services/executor/internal/tools"
)

// delegateSkill hands a node's prompt, with its parents' outputs, to a remote agent. It is a call of that agent's tool.
const delegateSkill = "delegate"

func (c *checker) checkDelegate(spec *pb.NodeSpec) error {
	peer, in := c.config.Tools.Peers[spec.GetTool()], spec.GetInput()
	if peer == nil {
		return fmt.Errorf("tool is %.60q, and must name an entry under peers in tools.yaml", spec.GetTool())
	} else if in.GetArguments() != nil || in.GetGraph() != nil {
		return errors.New("a remote agent takes input.prompt and input.budget")
	}
	_, err := tools.Grant(*peer.Price, in.GetBudget())
	return cmp.Or(err, c.checkTool(spec))
}

func (t *task) delegateRemotely(ctx context.Context) outcome {
	arguments := map[string]any{"task": t.text(t.evidence())}
	if budget := t.spec.GetInput().GetBudget(); budget != "" {
		arguments["budget"] = budget
	}
	text, err := schema.Encode(arguments)
	if err != nil {
		return failure(err)
	}
	return t.callWith(ctx, text)
}

func (q *quoter) delegate(ctx context.Context, spec *pb.NodeSpec, inputs int64) (quoted, error) {
	one, err := q.tool(ctx, spec, inputs)
	if err == nil {
		one.cost, err = tools.Grant(one.cost, spec.GetInput().GetBudget())
	}
	return one, err
}
