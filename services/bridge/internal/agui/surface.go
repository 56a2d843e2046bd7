package agui

import (
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
)

const operationsKey = "a2ui_operations"

// writesSurface reports whether a node's reply is to be a surface. That is shown only once it has been validated.
func (p *Projector) writesSurface(n *node) bool {
	if !p.respondsAsUI || n.run != p.root {
		return false
	} else if p.state.Run.Kind == "planned" {
		return n.Skill == graph.Answer
	}
	return !n.followed
}

// surface sends the answer as the activity that AG-UI's A2UI renderers look for.
func (p *Projector) surface(s *pb.Surface) {
	operations := make([]object, len(s.GetMessages()))
	for i, message := range s.GetMessages() {
		operations[i] = message.AsMap()
	}
	m := &Message{ID: s.GetId() + "/surface", Role: "activity", ActivityType: "a2ui-surface", Content: object{operationsKey: operations}}
	p.add(&Event{Type: "ACTIVITY_SNAPSHOT", MessageID: m.ID, ActivityType: m.ActivityType, Content: m.Content}, m)
}
