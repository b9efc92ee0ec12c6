package server

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/wire"
)

const (
	// maxRequestBytes has room for the largest job file and its each_line file.
	maxRequestBytes = 64 << 20
	// patience is how long a peer may take to introduce itself.
	patience = 30 * time.Second
	// drainTime is how long the streams of a closing server have to finish.
	drainTime = 2 * time.Second
	// flushTime is how long their last frames then have to leave.
	flushTime = 200 * time.Millisecond
)

type (
	peerKey    struct{}
	requestKey struct{}
)

// request is what a handler knows of its HTTP request.
type request struct {
	caller  caller
	control *http.ResponseController
}

func requestOf(ctx context.Context) request { return ctx.Value(requestKey{}).(request) }

func (s *Server) newHTTPServer() *http.Server {
	options := connect.WithHandlerOptions(
		connect.WithReadMaxBytes(maxRequestBytes),
		connect.WithCompression("gzip", nil, nil), // on a socket it only costs
	)
	mux := http.NewServeMux()
	mux.Handle(allotv1.NewAllotServiceHandler(api{s}, options))
	mux.Handle(wire.NewWorkerServiceHandler(workerService{s}, options))

	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)
	return &http.Server{
		Handler:           s.admit(mux),
		Protocols:         &protocols,
		ReadHeaderTimeout: patience,
		ErrorLog:          slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, peerKey{}, sync.OnceValues(func() (peer, error) { return peerOf(conn) }))
		},
	}
}

// admit lets a request through to next only with a caller who may connect.
func (s *Server) admit(next http.Handler) http.Handler {
	refusals := connect.NewErrorWriter()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !s.handling.TryRLock() {
			_ = refusals.Write(w, r, errClosing())
			return
		}
		defer s.handling.RUnlock()
		var who caller
		p, err := r.Context().Value(peerKey{}).(func() (peer, error))()
		if err == nil {
			who, err = identify(p, s.settings.Load())
		}
		if err != nil {
			_ = refusals.Write(w, r, connect.NewError(connect.CodePermissionDenied, err))
			return
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), requestKey{}, request{who, http.NewResponseController(w)})))
	})
}

// drain lets the requests in progress send their last words, and returns when
// none is left. Unlike http.Server.Shutdown, it does not wait for idle clients.
func (s *Server) drain(front *http.Server) {
	defer front.Close()
	if s.handling.TryLock() {
		return
	}
	close(s.closing)
	ctx, cancel := context.WithTimeout(context.Background(), drainTime)
	defer cancel()
	var handlers sync.WaitGroup
	handlers.Go(func() {
		s.handling.Lock()
		time.AfterFunc(flushTime, cancel)
	})
	if front.Shutdown(ctx) != nil {
		_ = front.Close()
	}
	handlers.Wait()
}
