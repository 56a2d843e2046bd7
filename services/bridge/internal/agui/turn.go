package agui

import (
	"encoding/json"
	"slices"

	"github.com/tidwall/gjson"
)

// Turn shows a part of a feed as one run of a client's own thread: from the feed's start, or from
// the interrupts that the client has answered, up to the feed's end or its next interrupt.
type Turn struct {
	ThreadID, RunID, ParentRunID string
	// Messages are the client's, as it sent them.
	Messages []json.RawMessage
	// Answered are of one interrupt.
	Answered []Question

	// opened counts the feed's AG-UI runs so far.
	opened int
	begun  bool
	// joining says that an interrupt has been left out, so the run after it goes on as the same.
	joining bool
}

// Show returns what the client is to get of the feed's next frames, and whether that is the last.
// The first frames are all that the feed had when the client came.
func (t *Turn) Show(frames []Frame) (shown []Frame, done bool) {
	for i, frame := range frames {
		switch {
		case !t.begun:
			if frame.Mark == Opens {
				t.opened++
			}
			if t.begun = frame.Mark == Opens && (len(t.Answered) == 0 || t.opened > t.Answered[0].Turn); t.begun {
				started := *frame.Event
				started.ThreadID, started.RunID, started.ParentRunID = t.ThreadID, t.RunID, t.ParentRunID
				shown = append(append(shown, Frame{JSON: Encode(&started)}), t.rewind(frames[i:])...)
			}
		case (frame.Mark == Suspends || frame.Mark == Closes) && t.overtaken(frame.Event):
			t.joining = true
		case (frame.Mark == Opens || frame.Mark == Reopens) && t.joining:
		case frame.Mark == Closes:
			last := *frame.Event
			if last.RunID != "" {
				last.ThreadID, last.RunID = t.ThreadID, t.RunID
			}
			return append(shown, Frame{JSON: Encode(&last)}), true
		case frame.Mark == Resets:
		case frame.Mark == Restates:
			shown = append(shown, t.restate(frame.Event.Messages.([]*Message))...)
		default:
			shown = append(shown, frame)
		}
	}
	return shown, false
}

// overtaken reports whether an interrupt asks again for something that the client has answered.
// Answers arrive one by one, so the run may wait between two of them.
func (t *Turn) overtaken(last *Event) bool {
	return last.Outcome != nil && slices.ContainsFunc(last.Outcome.Interrupts, func(interrupt *Interrupt) bool {
		asked, _ := ParseQuestion(interrupt.ID)
		return slices.ContainsFunc(t.Answered, func(q Question) bool { return q.About == asked.About })
	})
}

// rewind takes from a client that reconnects the messages that it is about to get again.
func (t *Turn) rewind(frames []Frame) []Frame {
	coming := map[string]bool{}
	for _, frame := range frames {
		coming[frame.Adds] = frame.Adds != ""
	}
	before := len(t.Messages)
	if t.Messages = without(t.Messages, coming); len(t.Messages) == before {
		return nil
	}
	return snapshot(t.Messages)
}

// restate puts the feed's messages after the client's own. The client has its own form of the prompt.
func (t *Turn) restate(feed []*Message) []Frame {
	var ours []json.RawMessage
	ids := map[string]bool{}
	for _, m := range feed {
		if encoded, err := json.Marshal(m); err == nil && m.Role != "user" {
			ours, ids[m.ID] = append(ours, encoded), true
		}
	}
	return snapshot(append(without(t.Messages, ids), ours...))
}

func without(messages []json.RawMessage, ids map[string]bool) []json.RawMessage {
	return slices.DeleteFunc(slices.Clone(messages), func(m json.RawMessage) bool { return ids[gjson.GetBytes(m, "id").Str] })
}

func snapshot(messages []json.RawMessage) []Frame {
	encoded := Encode(&Event{Type: "MESSAGES_SNAPSHOT", Messages: append([]json.RawMessage{}, messages...)})
	if len(encoded) > maxSnapshotBytes {
		return nil
	}
	return []Frame{{JSON: encoded}}
}
