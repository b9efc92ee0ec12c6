package server

import (
	"context"
	"log"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/version"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/server/web"
)

const (
	// drainTime is how long the streams of a closing server have to finish.
	drainTime = 2 * time.Second
	// flushTime is how long their last frames then have to leave.
	flushTime = 200 * time.Millisecond
	// idleTime is how long a connection may have no request.
	idleTime = 2 * time.Minute
	// A connection is pinged after pingTime without a word, and closed after as long again.
	pingTime = 30 * time.Second

	maxHeaderBytes = 16 << 10
)

// door is what the server knows of who may come in, and who has.
type door struct {
	limits       limits
	connections  connections
	quotas       quotas
	certificates certificates

	loading   sync.Mutex
	keys      atomic.Pointer[keyring]
	naming    sync.Mutex // held while a node's name is given out
	signingIn sync.Mutex // held while a link is used up
}

type requestKey struct{}

// request is what a handler knows of its HTTP request.
type request struct {
	caller  caller
	control *http.ResponseController
}

func requestOf(ctx context.Context) request { return ctx.Value(requestKey{}).(request) }

// services returns the handler of each service, by its path.
func (s *Server) services() map[string]http.Handler {
	options := connect.WithHandlerOptions(
		connect.WithCodec(protoCodec{}),
		connect.WithCodec(jsonCodec("json")),
		connect.WithCodec(jsonCodec("json; charset=utf-8")),
		connect.WithCompression("gzip", nil, nil), // a small request could unpack to any size
		connect.WithInterceptors(connect.UnaryInterceptorFunc(s.sameJob)),
		connect.WithConditionalHandlerOptions(func(spec connect.Spec) []connect.HandlerOption {
			rule := rules[spec.Procedure]
			options := []connect.HandlerOption{connect.WithReadMaxBytes(int(rule.call.bodyBytes))}
			if rule.checksOwner() {
				options = append(options, connect.WithInterceptors(ownerCheck{s}))
			}
			return options
		}),
	)
	services := map[string]http.Handler{}
	mount := func(path string, handler http.Handler) { services[path] = handler }
	mount(allotv1.NewAllotServiceHandler(api{s}, options))
	mount(allotv1.NewAttachServiceHandler(attachService{s}, options))
	mount(allotv1.NewDashboardServiceHandler(dashboardService{s}, options))
	mount(allotv1.NewPoolServiceHandler(poolService{s}, options))
	mount(allotv1.NewUsageServiceHandler(usageService{s}, options))
	mount(allotv1.NewNodeServiceHandler(nodeService{s}, options))
	mount(allotv1.NewTokenServiceHandler(tokenService{s}, options))
	mount(allotv1.NewSnapshotServiceHandler(snapshotService{s}, options))
	mount(wire.NewWorkerServiceHandler(workerService{s}, options))
	return services
}

func (s *Server) newHTTPServer() *http.Server {
	mux := http.NewServeMux()
	for path, handler := range s.services() {
		mux.Handle(path, handler)
	}
	mux.HandleFunc("GET "+metricsPath, s.serveMetrics)
	limits := s.door.limits
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true) // on the socket
	return &http.Server{
		Handler:           s.tellState(web.Pages(s.gate(s.admit(mux, limits)))),
		Protocols:         &protocols,
		ReadHeaderTimeout: limits.introduction,
		IdleTimeout:       idleTime,
		MaxHeaderBytes:    maxHeaderBytes,
		HTTP2:             &http.HTTP2Config{MaxReadFrameSize: wire.FrameBytes, SendPingTimeout: pingTime, PingTimeout: pingTime, WriteByteTimeout: limits.stall},
		ErrorLog:          log.New(httpLog{s.log}, "", 0),
		ConnState:         s.door.connections.changed,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return s.door.connections.accept(ctx, conn, limits)
		},
	}
}

// admit passes a request to next only if its caller is known, the rules allow it,
// and there is room for it. Until then it reads nothing of the body.
func (s *Server) admit(next http.Handler, limits limits) http.Handler {
	refusals := connect.NewErrorWriter()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == wire.LeaderPath {
			return
		}
		control := http.NewResponseController(w)
		refuse := func(err error) {
			s.log.Debug("call refused", "from", r.RemoteAddr, "error", err) // as any stranger's can be
			_ = control.SetReadDeadline(time.Now().Add(drainTime))
			_ = control.SetWriteDeadline(time.Now().Add(limits.stall))
			_ = refusals.Write(w, r, err)
		}
		who, err := s.identify(r)
		if err == nil {
			err = s.door.connections.settle(connectionOf(r.Context()), func() (func(), error) { return s.door.quotas.take(limits.connectionClaim(who)) })
		}
		if err != nil {
			w.Header().Set("Connection", "close")
			refuse(err)
			return
		}
		rule, release, err := s.makeRoom(who, r)
		if err != nil {
			w.Header().Set(version.Header, version.String())
			refuse(err)
			return
		}
		defer release()

		ctx := context.WithValue(r.Context(), requestKey{}, request{who, control})
		if who.key != nil {
			var unbind func()
			ctx, unbind = who.key.bound(ctx)
			defer unbind()
		}
		r = r.WithContext(ctx)
		if rule.call == sessions { // which keep their own time, by the lease
			next.ServeHTTP(w, r)
			return
		}
		_ = control.SetReadDeadline(time.Now().Add(limits.stall))
		if rule.call != attachments {
			r.Body = http.MaxBytesReader(w, r.Body, rule.call.bodyBytes)
		}
		impatient := &impatientWriter{ResponseWriter: w, control: control, stall: limits.stall}
		defer impatient.hurryAfter(ctx)()
		next.ServeHTTP(impatient, r)
	})
}

func (s *Server) makeRoom(who caller, r *http.Request) (_ rule, release func(), _ error) {
	rule, err := who.ruleFor(r.URL.Path)
	if err != nil {
		return rule, nil, err
	}
	if r.ContentLength > rule.call.bodyBytes {
		return rule, nil, errorf(connect.CodeResourceExhausted, "a request of %d bytes is more than this method's limit of %d", r.ContentLength, rule.call.bodyBytes)
	}
	release, err = s.door.quotas.take(rule.call.claims(who, r.ContentLength)...)
	return rule, release, err
}

// httpLog keeps out of the log the failures that any stranger can cause.
type httpLog struct{ log *slog.Logger }

func (h httpLog) Write(line []byte) (int, error) {
	level, text := slog.LevelWarn, strings.TrimSpace(string(line))
	if strings.HasPrefix(text, "http: TLS handshake error") || strings.HasPrefix(text, "http2: ") && !strings.Contains(text, "panic") {
		level = slog.LevelDebug
	}
	h.log.Log(context.Background(), level, "trouble with a connection", "error", text)
	return len(line), nil
}
