package agui

import (
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
)

// writesSurface reports whether a node's reply is to be a surface. That is shown only once it has been validated.
func (p *Projector) writesSurface(n *node) bool {
	if p.state.Run.Kind == "planned" {
		return p.respondsAsUI && n.run == p.root && n.Skill == graph.Answer
	}
	return p.respondsAsUI && n.run == p.root && !n.followed
}

// surface sends the answer as the activity that AG-UI's A2UI renderers look for.
func (p *Projector) surface(s *pb.Surface) {
	operations := make([]object, len(s.GetMessages()))
	for i, message := range s.GetMessages() {
		operations[i] = message.AsMap()
	}
	m := &Message{ID: s.GetId() + "/surface", Role: "activity", ActivityType: "a2ui-surface", Content: object{"a2ui_operations": operations}}
	p.add(&Event{Type: "ACTIVITY_SNAPSHOT", MessageID: m.ID, ActivityType: m.ActivityType, Content: m.Content}, m)
}
