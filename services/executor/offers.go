package executor

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// Every planning call pays for what it is offered, so that is kept short. An agent sees its tools whole.
const (
	mostOfferedTools = 64
	offerBytes       = 160
)

// offer tells the planner of the skills, agents and tools that the run may use. They are found once, in its first round.
func (d *driver) offer(ctx context.Context, request *pb.PlanRequest) {
	if first := d.offered; first != nil {
		request.Skills, request.Agents, request.Tools = first.GetSkills(), first.GetAgents(), first.GetTools()
		return
	}
	d.offered = request
	for _, s := range skills {
		if s.description != "" {
			request.Skills = append(request.Skills, &pb.PlanRequest_Skill{Name: s.name, Description: s.description})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(d.config.Agents.Named)) {
		if description := d.config.Agents.Named[name].Description; description != "" && d.config.CheckAgent(name, d.payer()) == nil {
			request.Agents = append(request.Agents, &pb.PlanRequest_Skill{Name: name, Description: clip(description, offerBytes)})
		}
	}
	found, err := d.executor.tools.Find(ctx, &d.config.Tools, d.payer(), d.config.Tools.For(d.payer())...)
	if err != nil && ctx.Err() == nil {
		d.executor.Log.Warn("a run is planned without some tools", "run", d.ref.GetId(), "error", err)
	}
	for _, tool := range found[:min(len(found), mostOfferedTools)] {
		var names []string
		for _, name := range gjson.Get(tool.Arguments.JSON, "required").Array() {
			names = append(names, name.String())
		}
		description := "(" + strings.Join(names, ", ") + ") " + clip(strings.Join(strings.Fields(tool.Description), " "), offerBytes)
		if *tool.Price > 0 {
			description += " Costs " + tool.Price.String() + "."
		}
		request.Tools = append(request.Tools, &pb.PlanRequest_Skill{Name: tool.Name, Description: description})
	}
}
