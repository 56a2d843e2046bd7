package cluster

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

const (
	subject = "stipend.members"
	// forgottenBeats is how long a dead member is remembered: an hour. Its holds have been given up long before.
	forgottenBeats = int(time.Hour / beatEvery)
)

// member is a process that has been heard from, or asked about.
type member struct {
	*pb.Heartbeat
	// seen is the count of echoes at its last heartbeat.
	seen int
	// link is cut when the member is taken for dead, and replaced if it is heard again.
	link *link
}

func (m *member) alive() bool { return !m.GetGone() && m.link.life.Err() == nil }

// update changes what this member says of itself, and says it at once.
func (n *Node) update(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
	data, err := proto.Marshal(n.self)
	if err == nil {
		_ = n.NATS.Publish(subject, data) // the next one may get through
	}
}

func (n *Node) hear(msg *nats.Msg) {
	beat := new(pb.Heartbeat)
	if proto.Unmarshal(msg.Data, beat) != nil {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	m := n.member(beat.GetMember())
	if m.link.life.Err() != nil {
		m.link = newLink(n.TLS)
	}
	if m.seen = n.echoes; beat.GetGone() {
		time.AfterFunc(missedBeats*beatEvery, m.link.cut) // its last answers may be on their way
	}
	if !proto.Equal(m.Heartbeat, beat) {
		m.Heartbeat = beat
		n.announce()
	}
	// Changes are sent at once too, and must not hasten a verdict.
	if beat.GetMember() == n.ID && (n.echoes == 0 || time.Since(n.heard) > beatEvery/2) {
		n.echoes, n.heard = n.echoes+1, time.Now()
		n.judge()
	}
}

func (n *Node) judge() {
	for id, m := range n.members {
		switch silence := n.echoes - m.seen; {
		case silence > forgottenBeats:
			delete(n.members, id)
		case silence > missedBeats && m.alive():
			n.Log.Warn("a member has stopped answering", "member", id, "services", m.GetServices(), "address", m.GetAddress())
			m.link.cut()
			n.announce()
		}
	}
}

func (n *Node) announce() {
	close(n.changed)
	n.changed = make(chan struct{})
}

// member finds a member. One that is new here gets the whole time to be heard.
func (n *Node) member(id string) *member {
	if n.members[id] == nil {
		n.members[id] = &member{seen: n.echoes, link: newLink(n.TLS)}
	}
	return n.members[id]
}

// Alive reports whether a member may still be at work.
func (n *Node) Alive(id string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.member(id).alive()
}

// AwaitNoticed returns once every live member has been heard from twice more, and so has had time to hear this one, or the context ends.
func (n *Node) AwaitNoticed(ctx context.Context) {
	n.mu.Lock()
	defer n.mu.Unlock()
	since := n.echoes
	behind := func(m *member) bool { return m.alive() && m.seen < since+2 }
	for ctx.Err() == nil && !n.isolated() && slices.ContainsFunc(slices.Collect(maps.Values(n.members)), behind) {
		n.mu.Unlock()
		time.Sleep(beatEvery / 10)
		n.mu.Lock()
	}
}

// Members lists the live members, this one too.
func (n *Node) Members() (members []*pb.Heartbeat) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(n.members)) {
		if m := n.members[id]; m.alive() && m.Heartbeat != nil {
			members = append(members, m.Heartbeat)
		}
	}
	return members
}

// holder returns the live member with the highest claim to a lease, or nil.
func (n *Node) holder(name string) (holder *member) {
	var highest uint64
	for _, m := range n.members {
		if revision := m.GetHeld()[name]; m.alive() && revision > highest {
			holder, highest = m, revision
		}
	}
	return holder
}
