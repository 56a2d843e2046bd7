package agui_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/services/bridge/internal/agui"
)

func shuffleTogether(rng *rand.Rand, lists [][]func()) (all []func()) {
	for len(lists) > 0 {
		i := rng.IntN(len(lists))
		if len(lists[i]) == 0 {
			lists = slices.Delete(lists, i, i+1)
		} else {
			all, lists[i] = append(all, lists[i][0]), lists[i][1:]
		}
	}
	return all
}

// Previews are early, late, lost and repeated, attempts fail after some text, and the run waits at any time.
func TestAnyPreviewsEndInTheJournalsText(t *testing.T) {
	for seed := range uint64(500) {
		rng, p := rand.New(rand.NewPCG(seed, 0)), agui.New("r")
		commit := func(e *pb.Event) func() {
			return func() {
				e.RunId = "r"
				p.Apply(e)
				p.Flush()
			}
		}
		var specs []*pb.NodeSpec
		var lists [][]func()
		var want []string
		for n := range 1 + rng.IntN(4) {
			node, attempts := fmt.Sprint("n", n), 1+rng.IntN(2)
			var events []func()
			for attempt := range attempts {
				hold := fmt.Sprint("r.", n, attempt)
				words := strings.SplitAfter("thé reply of "+hold, " ")
				charged := &pb.Charged{Charge: &pb.Charge{Id: hold, NodeId: node, Cost: "0.1", Status: pb.ChargeStatus_CHARGE_STATUS_UNCONFIRMED}}
				if attempt == attempts-1 {
					charged.Result = &pb.Result{Text: strings.Join(words, "")}
					if rng.IntN(5) == 0 {
						charged.Result.Text = "not what was previewed of " + hold
					}
					want = append(want, charged.GetResult().GetText())
				}
				events = append(events,
					commit(&pb.Event{Kind: &pb.Event_Held{Held: &pb.Hold{Id: hold, NodeId: node, Model: "a/b", Amount: "0.1"}}}),
					commit(&pb.Event{Kind: &pb.Event_Charged{Charged: charged}}))
				var previews []func()
				for range rng.IntN(8) {
					from := rng.IntN(len(words)) * rng.IntN(2)
					piece := strings.Join(words[from:from+1+rng.IntN(len(words)-from)], "")
					offset := int32(len(strings.Join(words[:from], "")))
					previews = append(previews, func() { p.Preview(&pb.Preview{HoldId: hold, Offset: offset, Text: []byte(piece)}) })
				}
				lists = append(lists, previews)
			}
			ended := &pb.NodeEnded{NodeId: node, State: pb.NodeState_NODE_STATE_SUCCEEDED}
			specs, lists = append(specs, &pb.NodeSpec{Id: node}), append(lists, append(events, commit(&pb.Event{Kind: &pb.Event_NodeEnded{NodeEnded: ended}})))
		}
		lists = append(lists, []func(){
			commit(&pb.Event{Kind: &pb.Event_RunWaiting{RunWaiting: &pb.RunWaiting{Pause: &pb.Pause{Budget: "1"}}}}),
			commit(&pb.Event{Kind: &pb.Event_RunResumed{RunResumed: &pb.RunResumed{}}}),
		})
		commit(&pb.Event{Kind: &pb.Event_RunStarted{RunStarted: &pb.RunStarted{Nodes: specs}}})()
		for _, step := range shuffleTogether(rng, lists) {
			step()
		}
		commit(&pb.Event{Kind: &pb.Event_RunEnded{RunEnded: &pb.RunEnded{State: pb.RunState_RUN_STATE_COMPLETED}}})()

		frames := p.Take()
		got, err := read(frames)
		if slices.Sort(want); err != nil || !slices.Equal(got, want) {
			t.Fatalf("seed %d: got %q and %v, want %q", seed, got, err, want)
		}

		// A client that has answered the interrupt already gets the same as one run.
		turn := &agui.Turn{ThreadID: "t", RunID: "mine", Answered: []agui.Question{{RunID: "r", About: "top-up@1"}}}
		shown, done := turn.Show(frames)
		starts := slices.DeleteFunc(slices.Clone(shown), func(f agui.Frame) bool { return gjson.GetBytes(f.JSON, "type").Str != "RUN_STARTED" })
		if got, err = read(shown); err != nil || !done || len(starts) != 1 || !slices.Equal(got, want) {
			t.Fatalf("seed %d: as %d runs, got %q and %v, want %q", seed, len(starts), got, err, want)
		}
	}
}

// read gives the messages that a client ends with, in the order of their text.
func read(frames []agui.Frame) (texts []string, err error) {
	messages, open := map[string]string{}, map[string]bool{}
	for _, frame := range frames {
		if frame.JSON == nil {
			continue
		}
		e := gjson.ParseBytes(frame.JSON)
		kind, id := e.Get("type").Str, e.Get("messageId").Str+e.Get("stepName").Str
		ok := open[""] == (kind != "RUN_STARTED")
		switch kind {
		case "RUN_STARTED", "STEP_STARTED", "TEXT_MESSAGE_START":
			ok, open[id] = ok && !open[id], true
		case "RUN_FINISHED", "STEP_FINISHED", "TEXT_MESSAGE_END":
			ok = ok && open[id] && (id != "" || len(open) == 1)
			delete(open, id)
		case "TEXT_MESSAGE_CONTENT":
			ok = ok && open[id]
			messages[id] += e.Get("delta").Str
		case "MESSAGES_SNAPSHOT":
			clear(messages)
			for _, m := range e.Get("messages").Array() {
				messages[m.Get("id").Str] = m.Get("content").Str
			}
		}
		if !ok {
			return nil, fmt.Errorf("%s with %v open", e.Raw, open)
		}
	}
	for _, text := range messages {
		texts = append(texts, text)
	}
	slices.Sort(texts)
	return texts, nil
}
