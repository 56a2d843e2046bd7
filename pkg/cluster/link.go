package cluster

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
)

// link is the connections to one member, for as long as it is taken to be alive.
//
// Cutting it fails the requests in progress, since a frozen member keeps its connections open. It also drops what
// the system has not delivered: when a partition heals, a request that has been sent elsewhere must not arrive as well.
type link struct {
	*http.Transport
	life context.Context //nolint:containedctx // it is the member's, not a call's
	cut  context.CancelFunc
}

func newLink(trust *tls.Config) *link {
	l := new(link)
	l.life, l.cut = context.WithCancel(context.Background())
	l.Transport = &http.Transport{
		DialContext: l.dial, TLSClientConfig: trust.Clone(), ForceAttemptHTTP2: true, DisableCompression: true, TLSHandshakeTimeout: missedBeats * beatEvery,
	}
	return l
}

func (l *link) dial(_ context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: missedBeats * beatEvery}).DialContext(l.life, network, address)
	if err != nil {
		return nil, err
	}
	_ = conn.(*net.TCPConn).SetLinger(0)
	return linked{conn, context.AfterFunc(l.life, func() { _ = conn.Close() })}, nil
}

type linked struct {
	net.Conn
	unwatch func() bool
}

func (c linked) Close() error {
	c.unwatch()
	return c.Conn.Close()
}
