package gate

import (
	"context"
	"net/http"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/base/version"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/server/rpc"
)

type requestKey struct{}

// Request is what a handler knows of its HTTP request.
type Request struct {
	Caller  Caller
	Control *http.ResponseController
}

// RequestOf returns the request of a handler's context.
func RequestOf(ctx context.Context) Request { return ctx.Value(requestKey{}).(Request) }

// Admit passes a request to next only if its caller is known, the rules allow it,
// and there is room for it. Until then it reads nothing of the body.
func (g *Gate) Admit(next http.Handler) http.Handler {
	refusals := connect.NewErrorWriter()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == wire.LeaderPath {
			return
		}
		control := http.NewResponseController(w)
		refuse := func(err error) {
			g.log.Debug("call refused", "from", r.RemoteAddr, "error", err) // only for debugging, since anybody can cause it
			_ = control.SetReadDeadline(time.Now().Add(DrainTime))
			_ = control.SetWriteDeadline(time.Now().Add(g.limits.Stall))
			_ = refusals.Write(w, r, err)
		}
		who, err := g.identify(r)
		if header := r.Header.Get(wire.AttemptHeader); err == nil && header != "" {
			who, err = g.identifyRelayed(r.Context(), who, header)
		}
		if err == nil {
			err = g.connections.assign(connectionOf(r.Context()), func() (func(), error) { return g.limiter.take(g.limits.connectionReservation(who)) })
		}
		if err != nil {
			w.Header().Set("Connection", "close")
			refuse(err)
			return
		}
		rule, release, err := g.reserve(who, r)
		if err != nil {
			w.Header().Set(version.Header, version.String())
			refuse(err)
			return
		}
		defer release()

		ctx := context.WithValue(r.Context(), requestKey{}, Request{who, control})
		if who.key != nil {
			var unbind func()
			ctx, unbind = who.key.bound(ctx)
			defer unbind()
		}
		r = r.WithContext(ctx)
		if rule.call == sessions { // a worker's session has no deadlines but its lease
			next.ServeHTTP(w, r)
			return
		}
		_ = control.SetReadDeadline(time.Now().Add(g.limits.Stall))
		if rule.call != attachments {
			r.Body = http.MaxBytesReader(w, r.Body, rule.call.bodyBytes)
		}
		writer := &deadlineWriter{ResponseWriter: w, control: control, stall: g.limits.Stall}
		defer writer.shortenAfter(ctx)()
		next.ServeHTTP(writer, r)
	})
}

func (g *Gate) reserve(who Caller, r *http.Request) (_ rule, release func(), _ error) {
	rule, err := who.ruleFor(r.URL.Path)
	if err != nil {
		return rule, nil, err
	}
	if r.ContentLength > rule.call.bodyBytes {
		return rule, nil, rpc.Errorf(connect.CodeResourceExhausted, "a request of %d bytes is more than this method's limit of %d", r.ContentLength, rule.call.bodyBytes)
	}
	release, err = g.limiter.take(rule.call.reservations(who, r.ContentLength)...)
	return rule, release, err
}

// HandlerOptions returns what every service's handler needs: the limits on messages, and the check of a
// job's owner. That check runs after first.
func (g *Gate) HandlerOptions(first connect.Interceptor) connect.HandlerOption {
	return connect.WithHandlerOptions(
		connect.WithCodec(protoCodec{}),
		connect.WithCodec(jsonCodec("json")),
		connect.WithCodec(jsonCodec("json; charset=utf-8")),
		connect.WithCompression("gzip", nil, nil), // turns gzip off, since a small request could unpack to any size
		connect.WithInterceptors(first),
		connect.WithConditionalHandlerOptions(func(spec connect.Spec) []connect.HandlerOption {
			rule := rules[spec.Procedure]
			options := []connect.HandlerOption{connect.WithReadMaxBytes(int(rule.call.bodyBytes))}
			if rule.checksOwner() {
				options = append(options, connect.WithInterceptors(ownerCheck{g}))
			}
			return options
		}),
	)
}

// deadlineWriter breaks off a response whose client takes nothing for a while.
// A stream with nothing to say has no deadline.
type deadlineWriter struct {
	http.ResponseWriter

	control *http.ResponseController
	stall   time.Duration

	mu     sync.Mutex
	final  bool // the deadline is not to be moved again
	closed bool // the handler has returned, and control must not be used
}

func (w *deadlineWriter) Write(data []byte) (int, error) {
	w.setDeadline(time.Now().Add(w.stall), false)
	return w.ResponseWriter.Write(data)
}

func (w *deadlineWriter) Flush() {
	w.setDeadline(time.Now().Add(w.stall), false)
	if w.control.Flush() == nil {
		w.setDeadline(time.Time{}, false)
	}
}

func (w *deadlineWriter) setDeadline(deadline time.Time, final bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.final && !w.closed {
		w.final = final
		_ = w.control.SetWriteDeadline(deadline)
	}
}

// shortenAfter gives the response only DrainTime more, once ctx has ended. The handler must call stop
// before it returns.
func (w *deadlineWriter) shortenAfter(ctx context.Context) (stop func()) {
	unwatch := context.AfterFunc(ctx, func() { w.setDeadline(time.Now().Add(DrainTime), true) })
	return func() {
		unwatch()
		w.mu.Lock()
		defer w.mu.Unlock()
		w.closed = true
	}
}
