package executor

import (
	"fmt"

	"github.com/stipend-run/stipend/pkg/a2ui"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/schema"
)

// shape is a form that a node's output must have.
type shape struct {
	// instructions are added to the node's own.
	instructions string
	// check returns the output that a reply holds, or says what is wrong with it.
	check func(reply string) (string, error)
	// optional lets a reply stand that cannot be repaired.
	optional bool
}

// shapeOf returns the form that a node asks for, or else that of a surface if its output is to be one, or nil.
func shapeOf(spec *pb.NodeSpec, surface bool) (*shape, error) {
	switch wanted := spec.GetInput().GetSchema(); {
	case wanted != nil:
		s, err := schema.New(wanted.AsMap())
		if err != nil {
			return nil, fmt.Errorf("input.schema: %w", err)
		}
		return &shape{instructions: "Your final reply must be JSON alone, and match this JSON Schema:\n" + s.JSON, check: s.Find}, nil
	case surface:
		return &shape{instructions: a2ui.Instructions(surfaceActions...), optional: true, check: func(reply string) (string, error) {
			_, err := a2ui.Parse("", reply, surfaceActions...)
			return reply, err
		}}, nil
	}
	return nil, nil
}

// repair checks a reply against the node's shape. If it does not fit and may be tried again, repair
// adds that to the prompt and reports true. Otherwise the result is final.
func (t *task) repair(prompt *pb.Prompt, result *outcome, last bool) bool {
	if t.shape == nil || result.end.GetState() != pb.NodeState_NODE_STATE_SUCCEEDED {
		return false
	}
	output, err := t.shape.check(result.output)
	switch {
	case err == nil && output != result.output:
		result.end.Output = &output
	case err == nil:
	case !last && t.repairs < t.driver.config.Agents.MaxRepairs:
		t.repairs++
		prompt.Messages = append(prompt.Messages, correction(result.output, err.Error())...)
		return true
	case !t.shape.optional:
		result.end.State, result.end.Error = pb.NodeState_NODE_STATE_FAILED, mismatch(err)
	}
	return false
}

func mismatch(err error) string {
	return "the output does not match its schema: " + clip(err.Error(), outcomeBytes)
}

// correction shows a model its reply, and asks for a better one.
func correction(reply, fault string) []*pb.Message {
	return []*pb.Message{
		{Role: pb.Role_ROLE_ASSISTANT, Text: reply},
		{Role: pb.Role_ROLE_USER, Text: fmt.Sprintf("That reply cannot be used: %s. Send it again, corrected.", clip(fault, outcomeBytes))},
	}
}
