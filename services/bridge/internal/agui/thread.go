package agui

import (
	"cmp"
	"slices"
	"strings"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/preview"
)

// maxSnapshotBytes stays below the 10 MB that the reference client reads as one event.
const maxSnapshotBytes = 8 << 20

// thread is the feed's messages.
type thread struct {
	// messages are all that a client should have. Those of open drafts have no content yet.
	messages []*Message
	// drafts are replies on their way, by hold. A settled one stays as nil, so that a late preview is known for one.
	drafts map[string]*draft
	// stale says that a client has text which the journal does not.
	stale bool
}

// draft is one attempt's reply.
type draft struct {
	id string
	// node is nil until the journal has shown the hold, and nothing is sent until then.
	node    *node
	text    []byte
	sent    int
	message *Message
}

func (d *draft) start() *Event {
	m := d.message
	return &Event{Type: "TEXT_MESSAGE_START", MessageID: m.ID, Role: m.Role, Name: m.Name, Subagent: m.Subagent, Metadata: m.Metadata}
}

func (d *draft) end(metadata object) *Event {
	return &Event{Type: "TEXT_MESSAGE_END", MessageID: d.id, Subagent: d.message.Subagent, Metadata: metadata}
}

// speaking lists the drafts whose messages are open.
func (t *thread) speaking() (open []*draft) {
	for _, d := range t.drafts {
		if d != nil && d.message != nil {
			open = append(open, d)
		}
	}
	slices.SortFunc(open, func(a, b *draft) int { return cmp.Compare(a.id, b.id) })
	return open
}

// draft returns an attempt's draft, or nil if it is settled.
func (t *thread) draft(holdID string) *draft {
	if _, known := t.drafts[holdID]; !known {
		t.drafts[holdID] = &draft{id: holdID}
	}
	return t.drafts[holdID]
}

// Preview shows what is new in a piece of a reply. One that would leave a gap is ignored.
func (p *Projector) Preview(piece *pb.Preview) {
	d := p.draft(piece.GetHoldId())
	if d == nil || p.ended {
		return
	}
	if known := len(d.text) - int(piece.GetOffset()); known >= 0 && known < len(piece.GetText()) {
		d.text = append(d.text, piece.GetText()[known:]...)
		p.speak(d)
	}
}

// expect says whose reply an attempt is.
func (p *Projector) expect(holdID string, n *node) {
	if d := p.draft(holdID); d != nil {
		d.node, p.frames = n, append(p.frames, Frame{Adds: holdID})
		p.speak(d)
	}
}

// revive expects the reply of an attempt that had been given up for lost.
func (p *Projector) revive(holdID string, n *node) {
	if p.draft(holdID) == nil {
		p.drafts[holdID] = &draft{id: holdID + "/final", node: n}
	}
}

// speak sends what a client does not have of a draft.
func (p *Projector) speak(d *draft) {
	if d.node == nil || d.sent == len(d.text) || p.writesSurface(d.node) {
		return
	}
	if p.begin(); d.message == nil {
		d.message = &Message{ID: d.id, Role: "assistant", Name: d.node.id, Subagent: d.node.run.subagent(), Metadata: d.node.place()}
		p.add(d.start(), d.message)
	}
	for piece := range preview.Pieces(string(d.text[d.sent:])) {
		p.emit(&Event{Type: "TEXT_MESSAGE_CONTENT", MessageID: d.id, Subagent: d.message.Subagent, Delta: piece})
	}
	d.sent = len(d.text)
}

// place is the metadata that ties a message to its node in the state.
func (n *node) place() object { return object{"nodeId": n.run.prefix + n.id} }

// add emits the event that adds a message.
func (p *Projector) add(e *Event, m *Message) {
	p.emit(e)
	p.frames[len(p.frames)-1].Adds, p.messages = m.ID, append(p.messages, m)
}

// settle completes an attempt's message from the journal, or withdraws it if the journal has other text or none.
func (p *Projector) settle(holdID string, result *pb.Result) {
	d := p.drafts[holdID]
	if d == nil {
		return
	}
	text := result.GetText()
	if d.message != nil && !strings.HasPrefix(text, string(d.text)) {
		p.emit(d.end(object{"withdrawn": true}))
		p.messages, p.stale = slices.DeleteFunc(p.messages, func(m *Message) bool { return m == d.message }), true
		*d = draft{id: holdID + "/final", node: d.node}
	}
	if d.node != nil && result != nil {
		d.node.output = text
	}
	p.complete(d, text)
	p.drafts[holdID] = nil
}

func (p *Projector) complete(d *draft, text string) {
	d.text = []byte(text)
	if p.speak(d); d.message != nil {
		p.emit(d.end(nil))
		d.message.Content = text
	}
}

// say sends a node's output that is no model's reply.
func (p *Projector) say(n *node, text string) {
	p.complete(&draft{id: n.run.id + "/" + n.id + "/output", node: n}, text)
}

// restate replaces a client's messages.
func (p *Projector) restate(mark Mark) {
	for _, d := range p.speaking() {
		d.message.Content = string(d.text)
	}
	messages := make([]*Message, len(p.messages))
	for i, m := range p.messages {
		messages[i] = new(*m)
	}
	snapshot := &Event{Type: "MESSAGES_SNAPSHOT", Messages: messages}
	if p.put(snapshot, mark, snapshot); len(p.frames[len(p.frames)-1].JSON) > maxSnapshotBytes {
		p.frames = p.frames[:len(p.frames)-1] // the withdrawn messages stay, marked as such
	}
	p.stale = false
}

// callID names a tool call within the thread, or is empty for no call.
func callID(runID, id string) string {
	if id == "" {
		return ""
	}
	return runID + "/" + id
}

func (p *Projector) toolCalled(r *run, called *pb.ToolCalled) {
	id, subagent, place := callID(r.id, called.GetCallId()), r.subagent(), object{"nodeId": r.prefix + called.GetNodeId()}
	p.add(&Event{Type: "TOOL_CALL_START", ToolCallID: id, ToolCallName: cmp.Or(called.GetTool(), "unknown"), Subagent: subagent, Metadata: place}, &Message{
		ID: id, Role: "assistant", Subagent: subagent, Metadata: place,
		ToolCalls: []toolCall{{id, "function", object{"name": called.GetTool(), "arguments": called.GetArguments()}}},
	})
	for piece := range preview.Pieces(called.GetArguments()) {
		p.emit(&Event{Type: "TOOL_CALL_ARGS", ToolCallID: id, Subagent: subagent, Delta: piece})
	}
	p.emit(&Event{Type: "TOOL_CALL_END", ToolCallID: id, Subagent: subagent})
}

func (p *Projector) toolEnded(r *run, ended *pb.ToolEnded) {
	id := callID(r.id, ended.GetCallId())
	m := &Message{
		ID: id + "/result", Role: "tool", ToolCallID: id, Subagent: r.subagent(), Content: clip(cmp.Or(ended.GetError(), ended.GetOutput())),
		Metadata: object{"nodeId": r.prefix + ended.GetNodeId(), "state": word(ended.GetState(), "TOOL_STATE_")},
	}
	p.add(&Event{Type: "TOOL_CALL_RESULT", MessageID: m.ID, Role: m.Role, ToolCallID: id, Subagent: m.Subagent, Content: m.Content, Metadata: m.Metadata}, m)
}
