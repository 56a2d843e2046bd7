package executor

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
	"github.com/stipend-run/stipend/pkg/policy"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/services/executor/internal/tools"
)

// checker checks the nodes of one run, and fills in their defaults.
type checker struct {
	config *config.Config
	payer  principal.Path
	// ladder, if set, is the only tiers that the run may use, cheapest first.
	ladder []string
	// given says that a node gets a prompt from elsewhere, and needs none of its own.
	given bool
	// nesting is how many runs are above, and nodes how many nodes have been seen in all of them.
	nesting, nodes int
}

func (d *driver) checker() *checker {
	return &checker{config: d.config, payer: d.payer(), ladder: d.started.GetLadder(), given: true, nesting: d.nesting}
}

func (c *checker) graph(nodes []*pb.NodeSpec) error {
	if c.nodes += len(nodes); len(nodes) == 0 {
		return errors.New("give a prompt, or a graph with at least one node")
	} else if c.nodes > c.config.Runtime.MaxGraphNodes {
		return fmt.Errorf("the graph has %d nodes, and max_graph_nodes is %d", c.nodes, c.config.Runtime.MaxGraphNodes)
	}
	for _, spec := range nodes {
		if err := c.node(spec); err != nil {
			return err
		}
	}
	return graph.New().Check(&pb.GraphPatch{Add: nodes})
}

// node checks a node, and fills in its skill, kind and tier.
func (c *checker) node(spec *pb.NodeSpec) error {
	if err := c.complete(spec); err != nil {
		return fmt.Errorf("node %.80q: %w", spec.GetId(), err)
	}
	return nil
}

func (c *checker) complete(spec *pb.NodeSpec) error {
	spec.Skill, spec.Kind = cmp.Or(strings.ToLower(spec.GetSkill()), impliedSkill(spec)), strings.ToLower(spec.GetKind())
	s := findSkill(spec.GetSkill())
	if s == nil {
		var names []string
		for _, s := range skills {
			names = append(names, s.name)
		}
		return fmt.Errorf("%.40q is not a skill; the skills are %s", spec.GetSkill(), strings.Join(names, ", "))
	}
	if spec.GetInput() == nil {
		spec.Input = new(pb.NodeInput)
	}
	if err := c.fields(spec, s); err != nil {
		return err
	}
	if err := c.checkCascade(spec, s); err != nil {
		return err
	}
	if s.check != nil {
		if err := s.check(c, spec); err != nil {
			return err
		}
	}
	if _, err := shapeOf(spec, false); err != nil {
		return err
	}
	if spec.Kind = cmp.Or(spec.GetKind(), policy.Mutate); s.modelless || spec.GetModel() != "" {
		return policy.CheckKind(spec.GetKind())
	}
	return cmp.Or(policy.CheckKind(spec.GetKind()), c.tier(spec))
}

func impliedSkill(spec *pb.NodeSpec) string {
	switch in := spec.GetInput(); {
	case spec.GetTool() != "":
		return toolSkill
	case spec.GetAgent() != "" || len(in.GetTools()) > 0:
		return agentSkill
	case in.GetGraph() != nil:
		return runSkill
	}
	return defaultSkill
}

// fields refuses a field that the node's skill would ignore, since that may be a limit or a tool that someone counts on.
func (c *checker) fields(spec *pb.NodeSpec, s *skill) error {
	in := spec.GetInput()
	switch {
	case s.name != agentSkill && (spec.GetAgent() != "" || len(in.GetTools()) > 0 || in.GetMaxTurns() != 0):
		return errors.New("agent, input.tools and input.maxTurns are for the agent skill")
	case s.name != toolSkill && s.name != delegateSkill && (spec.GetTool() != "" || in.GetArguments() != nil && !tools.UsesMemory(s.name)):
		return errors.New("tool and input.arguments are for the tool skill")
	case s.name != runSkill && s.name != delegateSkill && (in.GetBudget() != "" || in.GetGraph() != nil):
		return errors.New("input.budget and input.graph are for the run skill")
	case s.name != judgeSkill && in.GetAnswer()+in.GetExpected()+in.GetAnsweredBy() != "":
		return errors.New("input.answer, input.expected and input.answeredBy are for the judge skill")
	case s.modelless && (spec.GetTier()+spec.GetModel()+in.GetSystem() != "" || in.GetMaxTokens() != 0 || in.GetSchema() != nil):
		return fmt.Errorf("the %s skill calls no model itself: leave out tier, model, input.system, input.maxTokens and input.schema", s.name)
	case strings.TrimSpace(in.GetPrompt()) == "" && len(spec.GetAfter()) == 0 && !c.given && s.name != toolSkill && in.GetArguments() == nil && in.GetGraph() == nil:
		return errors.New("it has no input.prompt, and comes after no other node")
	case in.GetMaxTokens() < 0:
		return fmt.Errorf("input.maxTokens is %d, below zero", in.GetMaxTokens())
	case in.GetMaxTurns() < 0 || in.GetMaxTurns() > config.MostTurns:
		return fmt.Errorf("input.maxTurns is %d, not from 1 to %d", in.GetMaxTurns(), config.MostTurns)
	case spec.GetFanout() < 0 || spec.GetFanout() > mostFanout:
		return fmt.Errorf("fanout is %d, not from 1 to %d", spec.GetFanout(), mostFanout)
	case spec.GetTier() != "" && spec.GetModel() != "":
		return fmt.Errorf("it names both tier %.40q and a model: keep one", spec.GetTier())
	}
	return nil
}

// mostFanout keeps the hops of the largest graph within an int32.
const mostFanout = 10_000

func (c *checker) tier(spec *pb.NodeSpec) error {
	ladder, explores := &c.config.Ladder, spec.GetKind() == policy.Explore
	if len(c.ladder) > 0 {
		spec.Tier = c.ladder[len(c.ladder)-1]
	} else if free := ladder.First(true); spec.GetTier() == "" && free != nil && explores {
		spec.Tier = free.Name
	}
	spec.Tier = cmp.Or(spec.GetTier(), ladder.For(spec.GetSkill()))
	if err := ladder.Check(spec.GetTier()); err != nil {
		return err
	}
	tiers := ladder.Within(c.ladder, spec.GetTier(), explores) // only an explore hop may use a free one
	if len(tiers) == 0 {
		return errors.New("the ladder has only free tiers, which serve only explore hops")
	}
	spec.Tier = tiers[0].Name
	return nil
}
