package a2a

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"net/url"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect/v2"
	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	grpcv0 "github.com/a2aproject/a2a-go/v2/a2agrpc/v0"
	grpcv1 "github.com/a2aproject/a2a-go/v2/a2agrpc/v1"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"google.golang.org/grpc"

	"github.com/stipend-run/stipend/pkg/a2awire"
	"github.com/stipend-run/stipend/pkg/auth"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/rpc"
)

const (
	basePath  = "/a2a"
	keepAlive = 15 * time.Second
)

// Routes are the paths that [Service.Mount] takes. One that ends in "/" has all below it.
var Routes = []string{a2asrv.WellKnownAgentCardPath, keysPath, basePath, basePath + "/", "/lf.a2a.v1.A2AService/", "/a2a.v1.A2AService/"}

// Mount adds the card, its keys and every binding.
func (s *Service) Mount(mux *http.ServeMux) {
	mux.HandleFunc("GET "+a2asrv.WellKnownAgentCardPath, s.serveCard)
	mux.HandleFunc("GET "+keysPath, s.serveKeys)

	h := &a2asrv.InterceptedHandler{Handler: handler{s}, Interceptors: []a2asrv.CallInterceptor{translator{Service: s}}, Logger: s.Log}
	options := []a2asrv.TransportOption{a2asrv.WithTransportKeepAlive(keepAlive), a2asrv.WithTransportPanicHandler(s.panicked)}
	current, older := withEmptyResult(a2asrv.NewJSONRPCHandler(h, options...)), a2av0.NewJSONRPCHandler(h, options...)
	jsonRPC := s.admit(mend(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if version := r.Header.Get(a2a.SvcParamVersion) + r.URL.Query().Get(a2a.SvcParamVersion); version == "" || version == string(a2av0.Version) {
			older.ServeHTTP(w, r)
		} else {
			current.ServeHTTP(w, r)
		}
	})))
	mux.Handle("POST "+basePath, jsonRPC)
	mux.Handle("POST "+basePath+"/{$}", jsonRPC)
	for _, method := range []string{"GET ", "POST ", "DELETE "} {
		mux.Handle(method+basePath+"/", s.admit(mend(http.StripPrefix(basePath, withEmptyResult(a2asrv.NewRESTHandler(h, options...))))))
		mux.Handle(method+basePath+a2av0.RESTPathPrefix+"/", s.admit(mend(http.StripPrefix(basePath, a2av0.NewRESTHandler(h, options...)))))
	}

	// The SDK's handlers run on goroutines of gRPC's own, where a panic would end the process.
	server := grpc.NewServer(grpc.MaxRecvMsgSize(rpc.MaxRequestBytes),
		grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (_ any, err error) {
			defer s.survive(&err)
			return next(ctx, request)
		}),
		grpc.StreamInterceptor(func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) (err error) {
			defer s.survive(&err)
			return next(service, stream)
		}))
	grpcv1.NewHandler(h).RegisterWith(server)
	grpcv0.NewHandler(h).RegisterWith(server)
	for name := range server.GetServiceInfo() {
		mux.Handle("POST /"+name+"/", s.admit(server))
	}
}

func (s *Service) survive(err *error) {
	if cause := recover(); cause != nil {
		*err = s.panicked(cause)
	}
}

func (s *Service) panicked(cause any) error {
	s.Log.Error("panic", "service", "a2a", "cause", cause, "stack", string(debug.Stack()))
	return a2a.NewError(a2a.ErrInternalError, "internal error: see the server's log")
}

// caller is who made a request, and how.
type caller struct {
	auth.Identity
	key     string
	request *http.Request
	// deleted is to be called when a deletion has succeeded.
	deleted func()
}

type callerKey struct{}

func callerOf(ctx context.Context) *caller {
	c, _ := ctx.Value(callerKey{}).(*caller)
	return c
}

// as makes the context of one call to RunService, with the caller's key.
func as(ctx context.Context) context.Context {
	c := callerOf(ctx)
	ctx, info := connect.NewClientContext(ctx)
	if info.RequestHeader().Set("Authorization", "Bearer "+c.key); c.request != nil {
		info.RequestHeader().Set("Traceparent", c.request.Header.Get("Traceparent"))
	}
	return ctx
}

// admit refuses a request before its body is read, unless its key may read: every reply shows a task.
func (s *Service) admit(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := &caller{key: auth.Bearer(r.Header.Get("Authorization")), request: r, deleted: func() {}}
		var err error
		if c.Identity, err = s.Keys.Verify(c.key); err == nil {
			err = c.Need(pb.Right_RIGHT_READ)
		}
		kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
		isGRPC := strings.HasPrefix(kind, "application/grpc")
		switch {
		case err != nil && isGRPC:
			refused := rpc.Coded(r.Context(), err, s.Log)
			w.Header().Set("Content-Type", "application/grpc")
			w.Header().Set("Grpc-Status", strconv.Itoa(int(refused.Code())))
			w.Header().Set("Grpc-Message", url.PathEscape(refused.Message()))
		case connect.CodeOf(err) == connect.CodeUnauthenticated:
			w.Header().Set("WWW-Authenticate", "Bearer")
			refuse(w, http.StatusUnauthorized, "UNAUTHENTICATED", s.translate(r.Context(), err))
		case connect.CodeOf(err) == connect.CodePermissionDenied:
			refuse(w, http.StatusForbidden, "PERMISSION_DENIED", s.translate(r.Context(), err))
		case err != nil:
			refuse(w, http.StatusServiceUnavailable, "UNAVAILABLE", s.translate(r.Context(), err))
		case r.ContentLength > rpc.MaxRequestBytes:
			refuse(w, http.StatusRequestEntityTooLarge, "INVALID_ARGUMENT", fail(a2a.ErrInvalidRequest, "a request has at most %d bytes", rpc.MaxRequestBytes))
		default:
			for _, name := range []string{a2a.SvcParamExtensions, "X-" + a2a.SvcParamExtensions} {
				if strings.Contains(strings.Join(r.Header.Values(name), ","), a2awire.Budget) {
					w.Header().Set(name, a2awire.Budget)
				}
			}
			r.Body = http.MaxBytesReader(w, r.Body, rpc.MaxRequestBytes)
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, c)))
		}
	})
}

// refuse writes an error as the REST binding does.
func refuse(w http.ResponseWriter, status int, name string, err *a2a.Error) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]any{"error": map[string]any{"code": status, "status": name, "message": err.Message, "details": []any{err.ErrorInfo()}}})
}

func fail(kind error, format string, args ...any) *a2a.Error {
	return a2a.NewError(kind, fmt.Sprintf(format, args...))
}

// translator gives every error of a handler in A2A's terms.
type translator struct {
	a2asrv.PassthroughCallInterceptor
	*Service
}

func (t translator) After(ctx context.Context, _ *a2asrv.CallContext, response *a2asrv.Response) error {
	if response.Err != nil {
		response.Err = t.translate(ctx, response.Err)
	}
	return nil
}

var kinds = map[connect.Code]error{
	connect.CodeNotFound: a2a.ErrTaskNotFound, connect.CodeUnauthenticated: a2a.ErrUnauthenticated, connect.CodePermissionDenied: a2a.ErrUnauthorized,
	connect.CodeInvalidArgument: a2a.ErrInvalidParams, connect.CodeAlreadyExists: a2a.ErrInvalidParams,
	connect.CodeFailedPrecondition: a2a.ErrUnsupportedOperation, connect.CodeResourceExhausted: a2a.ErrUnsupportedOperation,
}

func (s *Service) translate(ctx context.Context, err error) *a2a.Error {
	if own, ok := errors.AsType[*a2a.Error](err); ok {
		return own
	}
	coded := rpc.Coded(ctx, err, s.Log)
	return a2a.NewError(cmp.Or(kinds[coded.Code()], a2a.ErrInternalError), coded.Message())
}
