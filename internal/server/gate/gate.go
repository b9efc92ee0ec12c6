// Package gate decides who may call the server, and how much they may ask of it. A request reaches its
// handler only once its caller is known, the procedure's rule allows that caller, and there is room.
//
// Where things are:
//
//	connections   listeners, loopback, connections
//	requests      admit, rules, limits, codec
//	callers       caller, keyring, tokens, browser
//
// The calls that make and end credentials are served here too: the token service, and the dashboard's signing in.
package gate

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

	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/server/store"
	"github.com/allot/allot/internal/server/web"
)

// Gate lasts as long as its server. What needs the store may be used only within a term.
type Gate struct {
	db           *store.Database
	log          *slog.Logger
	limits       Limits
	settings     atomic.Pointer[settings]
	connections  connections
	limiter      limiter
	certificates certificates
	loopback     loopback

	store     *store.Store            // of the current term; it changes only while no request is admitted
	keys      atomic.Pointer[keyring] // of the current term or else the last; nil before the first
	naming    sync.Mutex              // held while a node's name is given out
	signingIn sync.Mutex              // held while a link is used up
}

// New returns a gate, which must be given its settings before use. It keeps the dashboard's loopback port in portFile.
func New(db *store.Database, bounds Limits, portFile string, log *slog.Logger) *Gate {
	g := &Gate{db: db, log: log, limits: bounds, loopback: loopback{file: portFile}}
	g.connections.open, g.limiter.held = map[net.Conn]*connection{}, map[limitKey]int64{}
	return g
}

// settings is one version of the server file.
type settings struct {
	*config.Server

	groupsByUser map[string][]string
}

// Configure puts a version of the server file in force.
func (g *Gate) Configure(fresh *config.Server) {
	g.settings.Store(&settings{fresh, fresh.GroupsByUser()})
}

// BeginTerm reads the credentials from a new term's store.
func (g *Gate) BeginTerm(st *store.Store) error {
	keys, err := loadKeyring(st.Reader)
	if err == nil {
		g.store = st
		g.keys.Store(keys)
	}
	return err
}

const (
	// DrainTime is how long the streams of a closing server have to finish.
	DrainTime = 2 * time.Second
	// idleTime is how long a connection may have no request.
	idleTime = 2 * time.Minute
	// A connection is pinged after pingTime of silence, and closed after as long again.
	pingTime = 30 * time.Second

	maxHeaderBytes = 16 << 10
)

// NewServer returns an HTTP server for handler, with the gate's limits on connections.
func (g *Gate) NewServer(handler http.Handler) *http.Server {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true) // on the socket
	return &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if web.IsPage(r) { // a browser can show its session only once it has all the pages' files
				g.connections.prolong(connectionOf(r.Context()), g.limits.LoadingTime)
			}
			handler.ServeHTTP(w, r)
		}),
		Protocols:         &protocols,
		ReadHeaderTimeout: g.limits.AnonymousTime,
		IdleTimeout:       idleTime,
		MaxHeaderBytes:    maxHeaderBytes,
		HTTP2:             &http.HTTP2Config{MaxReadFrameSize: wire.FrameBytes, SendPingTimeout: pingTime, PingTimeout: pingTime, WriteByteTimeout: g.limits.Stall},
		ErrorLog:          log.New(httpLog{g.log}, "", 0),
		ConnState:         g.connections.changed,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return g.connections.accept(ctx, conn, g.limits)
		},
	}
}

// httpLog passes net/http's messages to the server's log. Failures that anybody can cause are logged
// only for debugging.
type httpLog struct{ log *slog.Logger }

func (h httpLog) Write(line []byte) (int, error) {
	level, text := slog.LevelWarn, strings.TrimSpace(string(line))
	if strings.HasPrefix(text, "http: TLS handshake error") || strings.HasPrefix(text, "http2: ") && !strings.Contains(text, "panic") {
		level = slog.LevelDebug
	}
	h.log.Log(context.Background(), level, "trouble with a connection", "error", text)
	return len(line), nil
}
