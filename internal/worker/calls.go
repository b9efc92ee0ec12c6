package worker

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"sync"

	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/supervise"
)

// Transport carries requests to the server, with the worker's credential.
type Transport interface {
	http.RoundTripper
	CloseIdleConnections()
}

type relayKey struct{}

// relayCalls passes the calls that processes of allocations make on to the server, until stop is called.
// It only names the attempt from which each comes: the server decides whose call that is. Each
// connection has one of its own to the server, so that no job can hold up another.
func relayCalls(folder supervise.Folder, newTransport func() Transport) (stop func(), _ error) {
	if newTransport == nil {
		return func() {}, nil
	}
	listener, err := folder.ListenForCalls()
	if err != nil {
		return nil, err
	}
	quiet := log.New(io.Discard, "", 0) // the caller hears of each failure
	var mu sync.Mutex
	transports := map[net.Conn]Transport{}
	server := &http.Server{
		Protocols: new(http.Protocols), ErrorLog: quiet,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r.Context().Value(relayKey{}).(http.Handler).ServeHTTP(w, r)
		}),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			mu.Lock()
			defer mu.Unlock()
			transports[conn] = newTransport()
			return context.WithValue(ctx, relayKey{}, newRelay(conn.(*supervise.CallerConn).Caller, transports[conn], quiet))
		},
		ConnState: func(conn net.Conn, state http.ConnState) {
			mu.Lock()
			defer mu.Unlock()
			if state == http.StateClosed {
				transports[conn].CloseIdleConnections() // and those that become idle later
				delete(transports, conn)
			}
		},
	}
	server.Protocols.SetUnencryptedHTTP2(true)
	go server.Serve(listener) //nolint:errcheck // it ends when it is closed
	return func() { server.Close(); listener.Close() }, nil
}

func newRelay(from supervise.Caller, transport Transport, errorLog *log.Logger) http.Handler {
	return &httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, ErrorLog: errorLog,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "http", r.In.Host
			r.Out.Header.Del("Authorization")
			r.Out.Header.Set(wire.AttemptHeader, fmt.Sprintf(wire.AttemptFormat, from.Job, from.Attempt))
			if r.Out.Body != nil {
				r.Out.Body = r.In.Body // the proxy's wrapper cannot be closed, so a silent stream would outlast the server
			}
		},
	}
}
