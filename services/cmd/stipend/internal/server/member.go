package server

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"net"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"github.com/cenkalti/backoff/v5"

	"github.com/stipend-run/stipend/pkg/auth"
	"github.com/stipend-run/stipend/pkg/cluster"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/gen/stipend/v1/stipendv1connect"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/rpc"
	"github.com/stipend-run/stipend/services/bridge"
)

const (
	// internalRoot is where a member serves the RPCs that are not for users. No user's request is forwarded to it.
	internalRoot = "/internal"
	// A request that is to be forwarded is kept in memory, so only a good key may send a large one.
	maxAnonymousBytes = 64 << 10
	maxForwardedBytes = 65 << 20
	// notice is how long the others, and a load balancer, get to learn that a member is leaving.
	notice = 300 * time.Millisecond
)

// Member is a process's part in a cluster.
type Member struct {
	Services []string
	// Listen is the address for the other members, and Advertise its host as they know it. Default: the one by which this process reaches NATS.
	Listen, Advertise string
}

// join opens the member's services, and serves users on a listener.
func (s *Server) join(ctx context.Context, public net.Listener) error {
	inner, err := s.listen(ctx, cmp.Or(s.Member.Listen, net.JoinHostPort(s.natsFacingHost(), "0")), "--cluster-listen")
	if err != nil {
		return err
	}
	host, port, _ := net.SplitHostPort(inner.Addr().String())
	if net.ParseIP(host).IsUnspecified() {
		host = s.natsFacingHost()
	}
	options := cluster.Options{
		NATS: s.conn, Log: s.Log, Address: net.JoinHostPort(cmp.Or(s.Member.Advertise, host), port),
		Handover: func() time.Duration { return s.Config.Load().Runtime.Drain },
	}
	if options.Board, err = s.journal.Board(ctx); err == nil {
		var secret []byte
		secret, err = options.Board.Secret(ctx, "secret")
		options.Secret = string(secret)
	}
	if err != nil {
		return err
	}
	if s.node, err = cluster.Join(options); err != nil {
		return err
	}
	s.onStop(s.node.Close)

	const anywhere = "https://member" // the transport chooses
	unlimited := connecthttp.WithReadMaxBytes(1 << 30)
	s.toInternal = connect.NewClient(connecthttp.NewTransport(cluster.Transport{Node: s.node, Repeat: true}, anywhere+internalRoot, unlimited))
	s.toPublic = connect.NewClient(connecthttp.NewTransport(cluster.Transport{Node: s.node}, anywhere, unlimited), auth.PassKey)
	s.keys = auth.Remote(stipendv1connect.NewLaneServiceClient(s.toInternal))
	key := func(purpose string) string {
		return auth.SecretPrefix + hex.EncodeToString(cluster.Derive(options.Secret, purpose))
	}
	s.LocalKey = key("local key")
	if err := s.openServices(ctx, s.Member.Services, key("admin key")); err != nil {
		return err
	}

	routes := slices.Concat(s.routes, routesOf(s.public, ""), routesOf(s.internal, internalRoot))
	users, members, internal := s.handler(), http.NewServeMux(), http.NewServeMux()
	connecthttp.Mount(internal, s.internal, append(rpc.MountOptions(), unlimited)...)
	members.Handle(internalRoot+"/", http.StripPrefix(internalRoot, internal))
	members.Handle("/", users)
	back := s.serve(inner, s.node.TLS, cluster.Inner(members))
	front := s.serve(public, s.TLS, bridge.CORS(&s.Config, s.shed(&cluster.Door{Node: s.node, Local: users, Direct: s.direct, Admit: s.admit, Fail: s.unforwarded})))
	s.project("keyed", s.shareKeyed)
	s.node.Offer(s.Member.Services, routes, s.duties)
	s.onStop(func() { s.leave(front, back) })
	return nil
}

// startMember starts again for as long as JetStream is not ready, as it is not while a cluster elects a leader.
func startMember(ctx context.Context, o Options) (*Server, error) {
	return backoff.Retry(ctx, func() (*Server, error) {
		s, err := start(ctx, o)
		if err != nil && !journal.Passing(err) {
			err = backoff.Permanent(err)
		}
		return s, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(200*time.Millisecond)), backoff.WithMaxElapsedTime(time.Minute),
		backoff.WithNotify(func(err error, _ time.Duration) { o.Log.Warn("waiting for JetStream", "error", err) }))
}

func (s *Server) natsFacingHost() string {
	host, _, _ := net.SplitHostPort(s.conn.LocalAddr())
	return cmp.Or(host, "127.0.0.1")
}

func routesOf(server *connect.Server, root string) (routes []string) {
	for spec := range server.Specs() {
		routes = append(routes, root+path.Dir(spec.Procedure)+"/")
	}
	slices.Sort(routes)
	return slices.Compact(routes)
}

// direct reports whether a path is answered here, as it is: health, metrics and whatever no service has, and a model call, which any controller carries.
func (s *Server) direct(path string) bool {
	if strings.HasPrefix(path, gatewayRoute) {
		return s.controller != nil
	}
	return !strings.HasPrefix(path, "/stipend.v1.") && !slices.ContainsFunc(services, func(other service) bool { return cluster.Serves(other.routes, path) })
}

func (s *Server) admit(r *http.Request) int64 {
	if r.ContentLength >= 0 && r.ContentLength <= maxAnonymousBytes {
		return maxAnonymousBytes
	}
	if _, err := s.Verify(cmp.Or(auth.Bearer(r.Header.Get("Authorization")), r.Header.Get("X-Api-Key"))); err != nil {
		return maxAnonymousBytes
	}
	return maxForwardedBytes
}

// unforwarded answers a request that no member has. An SDK of a model provider reads this as any other 503 or 429.
func (s *Server) unforwarded(w http.ResponseWriter, r *http.Request, err error) {
	if errors.As(err, new(*http.MaxBytesError)) {
		err = rpc.Invalid("the request is too large, or its key is not good")
	}
	_ = connecthttp.NewErrorWriter().Write(w, r, rpc.Coded(r.Context(), err, s.Log))
}

// leave hands the member's work to the others, and answers what it has been asked. What nobody else can take is kept until the calls in flight have ended.
func (s *Server) leave(front, back *door) {
	draining, cancel := context.WithTimeout(context.Background(), s.Config.Load().Runtime.Drain)
	defer cancel()
	s.node.Leave()
	time.Sleep(notice)
	front.refuse()
	others := slices.DeleteFunc(s.node.Members(), func(m *pb.Heartbeat) bool { return m.GetLeaving() })
	replaced := !slices.ContainsFunc(s.Member.Services, func(name string) bool {
		return !slices.ContainsFunc(others, func(m *pb.Heartbeat) bool { return slices.Contains(m.GetServices(), name) })
	})
	if replaced {
		s.node.HandOver()
		s.node.AwaitNoticed(draining) // a request that is on its way as the door closes would be lost
		back.refuse()
		front.await(draining)
		back.await(draining)
	}
	s.drain(draining)
	if !replaced {
		s.node.HandOver()
		back.refuse()
	}
	front.close()
	back.close()
}
