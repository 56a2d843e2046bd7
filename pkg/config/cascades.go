package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/structpb"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/schema"
)

// MostRungs limits a cascade's ladder, and a panel.
const MostRungs = 16

// The checks of a cascade.
const (
	CheckJudge     = "judge"
	CheckSchema    = "schema"
	CheckTool      = "tool"
	CheckAgreement = "agreement"
)

// cascadeRoles are the keys of role_cascades: the skills that are one model call, and do not spend the reserve.
var cascadeRoles = []string{"llm", "researcher", "distiller", "summariser", "formatter", "validator"}

// Cascade is a named [pb.Cascade].
type Cascade struct {
	Ladder    []string       `yaml:"ladder,flow" json:"ladder"`
	Check     string         `yaml:"check,omitempty" json:"check,omitempty"`
	Field     string         `yaml:"field,omitempty" json:"field,omitempty"`
	Tool      string         `yaml:"tool,omitempty" json:"tool,omitempty"`
	Arguments map[string]any `yaml:"arguments,omitempty" json:"arguments,omitempty"`
	Pass      string         `yaml:"pass,omitempty" json:"pass,omitempty"`
	// Schema is the input.schema of a node that has none.
	Schema map[string]any `yaml:"schema,omitempty" json:"schema,omitempty"`
}

// CompleteCascade fills in a node's cascade and schema from the cascade that it names and from the defaults,
// so that a later reload does not change them, and says what is wrong with the result. Repeating it changes nothing.
func (c *Config) CompleteCascade(cascade *pb.Cascade, input *pb.NodeInput, payer principal.Path, explores bool) error {
	if err := c.fillCascade(cascade, input); err != nil {
		return err
	}
	if len(cascade.GetLadder()) == 0 {
		cascade.Ladder = c.PaidTiers()
	}
	cascade.Check = checkOf(cascade)
	check, forTool := cascade.GetCheck(), cascade.GetTool()+cascade.GetPass() != "" || cascade.GetArguments() != nil
	switch {
	case !slices.Contains([]string{CheckJudge, CheckSchema, CheckTool, CheckAgreement}, check):
		return fmt.Errorf("check %.40q is not judge, schema, tool or agreement", check)
	case len(cascade.GetLadder()) > MostRungs:
		return fmt.Errorf("the ladder has %d rungs, and the limit is %d", len(cascade.GetLadder()), MostRungs)
	case check != CheckAgreement && cascade.GetField() != "":
		return errors.New("field is for the agreement check")
	case check != CheckTool && forTool:
		return errors.New("tool, arguments and pass are for the tool check")
	case check == CheckAgreement && len(cascade.GetLadder()) < 3:
		return errors.New("agreement needs a ladder of at least three: two to compare, and one to ask when they differ")
	case check == CheckSchema && input.GetSchema() == nil:
		return errors.New("the schema check needs a schema: the node's input.schema, or that of a named cascade")
	case check == CheckTool:
		if err := c.checkVerifier(cascade, payer); err != nil {
			return err
		}
	}
	return c.checkRungs(cascade.GetLadder(), explores)
}

// checkOf is the check that a cascade names, or that its fields imply.
func checkOf(cascade *pb.Cascade) string {
	switch {
	case cascade.GetCheck() != "":
		return strings.ToLower(cascade.GetCheck())
	case cascade.GetTool() != "":
		return CheckTool
	case cascade.GetField() != "":
		return CheckAgreement
	}
	return CheckJudge
}

func (c *Config) fillCascade(cascade *pb.Cascade, input *pb.NodeInput) (err error) {
	named := c.Evals.Cascades[cascade.GetName()]
	switch {
	case cascade.GetName() == "" || named == nil && len(cascade.GetLadder()) > 0 && cascade.GetCheck() != "": // a fork's may have been removed since
		return nil
	case named == nil:
		return unknown("a cascade of evals.yaml", cascade.GetName(), slices.Sorted(maps.Keys(c.Evals.Cascades)))
	case len(cascade.GetLadder()) == 0:
		cascade.Ladder = named.Ladder
	}
	if check := cascade.GetCheck(); check == "" || strings.EqualFold(check, checkOf(&pb.Cascade{Check: named.Check, Field: named.Field, Tool: named.Tool})) {
		cascade.Check, cascade.Field = cmp.Or(check, named.Check), cmp.Or(cascade.GetField(), named.Field)
		cascade.Tool, cascade.Pass = cmp.Or(cascade.GetTool(), named.Tool), cmp.Or(cascade.GetPass(), named.Pass)
		if cascade.GetArguments() == nil && named.Arguments != nil {
			cascade.Arguments, err = structpb.NewStruct(named.Arguments)
		}
	}
	if err == nil && input.GetSchema() == nil && named.Schema != nil {
		input.Schema, err = structpb.NewStruct(named.Schema)
	}
	return err
}

func (c *Config) checkVerifier(cascade *pb.Cascade, payer principal.Path) error {
	// A tool that reports a failed test has itself succeeded, so nothing else can say that an answer is good.
	if cascade.GetTool() == "" || cascade.GetPass() == "" {
		return errors.New("the tool check needs a tool, and pass: a regular expression that its output matches if the answer is good")
	} else if _, err := regexp.Compile(cascade.GetPass()); err != nil {
		return fmt.Errorf("pass: %w", err)
	} else if c.Tools.MCP[cascade.GetTool()] != nil {
		return fmt.Errorf("%s is an MCP server: name one of its tools", cascade.GetTool())
	}
	return c.Tools.Check(cascade.GetTool(), payer)
}

func (f *file) cascades() {
	e := &f.Evals
	for _, name := range slices.Sorted(maps.Keys(e.Cascades)) {
		key, input := "cascades."+name, &pb.NodeInput{}
		if f.checkName(key, name); e.Cascades[name].Schema == nil {
			input.Schema = new(structpb.Struct) // its nodes may bring their own
		} else if _, err := schema.New(e.Cascades[name].Schema); err != nil {
			f.fault(key+".schema", "%v", err)
		}
		if f.Ladder.Tiers[name] != nil {
			f.fault(key, "a tier has this name: choose another")
		} else if err := f.CompleteCascade(&pb.Cascade{Name: name}, input, "", true); err != nil {
			f.fault(key, "%v", err)
		}
	}
	for _, role := range slices.Sorted(maps.Keys(e.RoleCascades)) {
		if !slices.Contains(cascadeRoles, role) {
			f.fault("role_cascades."+role, "unknown key; the roles are %s", strings.Join(cascadeRoles, ", "))
		} else if name := e.RoleCascades[role]; e.Cascades[name] == nil {
			f.fault("role_cascades."+role, "%v", unknown("a cascade", name, slices.Sorted(maps.Keys(e.Cascades))))
		}
	}
}
