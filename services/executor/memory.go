package executor

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/schema"
	"github.com/stipend-run/stipend/services/executor/internal/tools"
)

// memorySkill is one call of the memory tool of its name, on the node's prompt and its parents' outputs.
func memorySkill(name string) skill {
	return skill{name: name, modelless: true, perform: (*task).useMemory, quote: func(q *quoter, _ context.Context, _ *pb.NodeSpec, _ int64) (quoted, error) {
		return q.oneCall(q.tools.ForMemory(&q.config.Tools, name)), nil
	}}
}

func (t *task) useMemory(ctx context.Context) outcome {
	d, name := t.driver, t.spec.GetSkill()
	// A graph that the caller gave may do what the caller's key may. A model's plan needs the tool to be on.
	if _, on := d.config.Tools.On[name]; on || d.started.GetPrompt() != "" || d.started.GetParent() != nil {
		if err := d.config.Tools.Check(name, d.payer()); err != nil {
			return failure(err)
		}
	}
	given, err := t.arguments()
	decoded, decodeErr := schema.Decode(given)
	if err = errors.Join(err, decodeErr); err != nil {
		return failure(err)
	}
	arguments, _ := decoded.(map[string]any)
	field, parts := "text", []string{t.spec.GetInput().GetPrompt()}
	if name == config.Recall {
		field = "query"
	}
	if arguments[field] == nil && arguments["path"] == nil {
		if len(t.absent) > 0 && name != config.Recall {
			return failure(fmt.Errorf("nothing is stored, because %s did not succeed", t.absent[0]))
		}
		for _, in := range t.inputs {
			parts = append(parts, in.text)
		}
		arguments[field] = strings.TrimSpace(strings.Join(parts, "\n\n"))
	}
	encoded, err := schema.Encode(arguments)
	if err != nil {
		return failure(err)
	}
	return t.callOnly(ctx, d.executor.tools.ForMemory(&d.config.Tools, name), encoded)
}

// oneCall is the worst case of one call of a tool. What memory will embed is not known beforehand, so only the run's budget bounds it.
func (q *quoter) oneCall(tool *tools.Tool) quoted {
	one := quoted{cost: *tool.Price, outputBytes: int64(q.config.Tools.MaxOutputBytes)}
	if q.config.Memory.Embedder.Model != "" && tools.UsesMemory(tool.Name) {
		one.cost = max(one.cost, q.budget)
	}
	return one
}
