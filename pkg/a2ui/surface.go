// Package a2ui turns a model's reply into an A2UI v0.9 surface that is safe to render.
//
// A surface from [Parse] holds only components of the catalog, carries data
// and no code, offers only registered actions, and is a finite tree below
// "root". Whatever breaks one of those rules is dropped and reported, and the
// rest is kept. The same reply always gives the same surface, and parsing a
// surface's own [Surface.JSON] drops nothing. The package reads no clock and
// does no I/O.
package a2ui

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/structpb"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

const (
	// Version is the protocol's, as every message states it.
	Version = "v0.9"
	// MaxBytes limits the text of a surface.
	MaxBytes = 1 << 20

	rootID        = "root"
	maxComponents = 1000
	// maxDepth limits the nesting of JSON values, and of components.
	maxDepth = 32
	// maxRendered limits components as shown, with every template and shared child counted each time.
	maxRendered = 20_000
)

// The rules that a report names.
const (
	RuleCatalog   = "catalog"
	RuleData      = "data-not-code"
	RuleAction    = "action"
	RuleReference = "reference"
	RuleCycle     = "cycle"
)

// Actions are the events that a surface may send, unless [Parse] is given others.
var Actions = []string{"approve", "reject", "submit", "rerun", "request_data"}

type object = map[string]any

// Surface is a validated surface.
type Surface struct {
	ID string
	// Dropped says what the validator took out, and why.
	Dropped []*pb.Dropped

	components []object
	data       object
}

// Parse finds the surface in a model's reply and validates it. An empty id keeps the reply's own.
// It fails, in words fit to send back to the model, if nothing can be shown: see [Plain].
func Parse(id, reply string, actions ...string) (*Surface, error) {
	if len(reply) > MaxBytes {
		return nil, fmt.Errorf("a surface has at most %d bytes", MaxBytes)
	}
	s, err := read(reply)
	if err != nil {
		return nil, err
	}
	if id != "" {
		s.ID = id
	}
	if len(actions) == 0 {
		actions = Actions
	}
	if err := s.validate(actions); err != nil {
		return nil, err
	}
	return s, nil
}

// Plain is a surface that shows text as it is, for a reply that held no surface.
func Plain(id, text string) *Surface {
	return &Surface{ID: id, data: object{}, components: []object{{"id": rootID, "component": "Notice", "text": strings.ToValidUTF8(text, "\ufffd")}}}
}

// Approval is a surface that asks for a decision. Its actions carry approvalId in their context.
func Approval(id, approvalID, title, details string) *Surface {
	send := func(name string) object {
		return object{"event": object{"name": name, "context": object{"approvalId": approvalID}}}
	}
	return &Surface{ID: id, data: object{}, components: []object{
		{"id": rootID, "component": "Approval", "title": title, "details": details, "approve": send("approve"), "reject": send("reject")},
	}}
}

// Messages are what a renderer needs, in order.
func (s *Surface) Messages() []map[string]any {
	components := make([]any, len(s.components))
	for i, c := range s.components {
		components[i] = c
	}
	return []object{
		{"version": Version, "createSurface": object{"surfaceId": s.ID, "catalogId": CatalogID}},
		{"version": Version, "updateComponents": object{"surfaceId": s.ID, "components": components}},
		{"version": Version, "updateDataModel": object{"surfaceId": s.ID, "path": "/", "value": s.data}},
	}
}

// JSON gives the messages as one array.
func (s *Surface) JSON() string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(s.Messages()) // they were decoded from JSON
	return strings.TrimSpace(text.String())
}

// Proto gives the surface as the API serves it.
func (s *Surface) Proto() *pb.Surface {
	out := &pb.Surface{Id: s.ID, Dropped: s.Dropped}
	for _, message := range s.Messages() {
		converted, _ := structpb.NewStruct(message) // it was decoded from JSON
		out.Messages = append(out.Messages, converted)
	}
	return out
}

// ErrNotOffered is for an action that the surface has no way to send.
var ErrNotOffered = errors.New("the surface offers no such action")

// CheckAction fails unless the component sends an event of this name. An empty componentID stands for any.
func (s *Surface) CheckAction(componentID, name string) error {
	var offered []string
	for _, c := range s.components {
		for _, p := range propsOf(c) {
			action, _ := c[p.name].(object)
			event, _ := action["event"].(object)
			if sent, ok := event["name"].(string); ok && p.kind == kindAction {
				if sent == name && (componentID == "" || componentID == c["id"]) {
					return nil
				}
				offered = append(offered, fmt.Sprintf("%s from %q", sent, c["id"]))
			}
		}
	}
	if len(offered) == 0 {
		return fmt.Errorf("%w: it has none", ErrNotOffered)
	}
	return fmt.Errorf("%w: it has %s", ErrNotOffered, strings.Join(offered[:min(len(offered), 10)], ", "))
}

func (s *Surface) report(id string, f *fault) {
	s.Dropped = append(s.Dropped, &pb.Dropped{ComponentId: id, Field: f.field, Rule: f.rule, Reason: f.reason})
}

func (s *Surface) validate(actions []string) error {
	if len(s.components) > maxComponents {
		return fmt.Errorf("a surface has at most %d components: repeat one with a template, or use a Table", maxComponents)
	}
	t := &tree{Surface: s, kept: map[string]object{}, gone: map[string]bool{}}
	for _, c := range s.components {
		id, _ := c["id"].(string)
		f := checker{actions}.component(c)
		switch {
		case t.kept[id] != nil:
			s.report(id, faultf(RuleReference, "another component has this id").in("id"))
		case f != nil:
			t.drop(id, f)
		default:
			t.kept[id] = c
			t.order = append(t.order, id)
		}
	}
	// A drop for bad data can strand a parent, or take away the input that a binding relied on.
	for settled := false; !settled; {
		before := len(t.kept)
		t.link()
		if err := t.bind(); err != nil {
			return err
		}
		settled = len(t.kept) == before
	}
	if t.kept[rootID] == nil {
		if i := slices.IndexFunc(s.Dropped, func(d *pb.Dropped) bool { return d.GetComponentId() == rootID }); i >= 0 {
			return fmt.Errorf("nothing is left to show: %s", describe(s.Dropped[:i+1]))
		}
		return errors.New(`no component has the id "root"`)
	}
	s.components = s.components[:0]
	for _, id := range t.order {
		if c := t.kept[id]; c != nil {
			s.components = append(s.components, c)
		}
	}
	return nil
}

func describe(dropped []*pb.Dropped) string {
	var lines []string
	for _, d := range dropped[max(0, len(dropped)-5):] {
		lines = append(lines, fmt.Sprintf("%.64q, field %.64q: %s", d.GetComponentId(), d.GetField(), d.GetReason()))
	}
	return strings.Join(lines, "; ")
}
