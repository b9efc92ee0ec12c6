package gate

import (
	"container/list"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/allot/allot/internal/server/web"
)

// connections bounds what unknown callers can hold. A connection is anonymous until it has carried a
// known caller's request, and is dropped if that takes too long. From then on it counts against that
// caller.
type connections struct {
	mu        sync.Mutex
	open      map[net.Conn]*connection
	anonymous list.List // of *connection, the oldest first
}

type connection struct {
	conn     net.Conn
	accepted time.Time
	peer     func() (peer, error)
	// loopbackUID returns the Unix user at the other end. It is nil except on the dashboard's loopback port.
	loopbackUID func() string

	// These are set while the connection is anonymous.
	place    *list.Element
	deadline *time.Timer
	// release is set once it counts against a caller.
	release func()
}

type connectionKey struct{}

func connectionOf(ctx context.Context) *connection { return ctx.Value(connectionKey{}).(*connection) }

// accept begins to track a new connection. If there is no room, it closes the oldest anonymous one,
// since a caller who has a token shows it within moments.
func (cs *connections) accept(ctx context.Context, conn net.Conn, limits Limits) context.Context {
	c := &connection{conn: conn, accepted: time.Now(), peer: sync.OnceValues(func() (peer, error) { return peerOf(conn) })}
	if _, plain := conn.(*net.TCPConn); plain { // the other listeners are TLS and the socket
		c.loopbackUID = sync.OnceValue(func() string { return web.PeerUID(conn) })
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.anonymous.Len() >= limits.Anonymous {
		oldest := cs.anonymous.Front().Value.(*connection)
		cs.unlist(oldest)
		oldest.drop()
	}
	cs.open[conn] = c
	c.place, c.deadline = cs.anonymous.PushBack(c), time.AfterFunc(limits.AnonymousTime, c.drop)
	return context.WithValue(ctx, connectionKey{}, c)
}

// prolong lets a connection stay anonymous for a time, which counts from when it was accepted.
func (cs *connections) prolong(c *connection, life time.Duration) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if c.place != nil {
		c.deadline.Reset(life - time.Since(c.accepted))
	}
}

// assign counts an anonymous connection against a caller, if take finds room. It does nothing to one
// that is already assigned.
func (cs *connections) assign(c *connection, take func() (release func(), err error)) (err error) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if c.place == nil {
		return nil
	}
	c.release, err = take()
	if err == nil {
		cs.unlist(c)
	}
	return err
}

func (cs *connections) changed(conn net.Conn, state http.ConnState) {
	if state != http.StateClosed {
		return
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c := cs.open[conn]
	delete(cs.open, conn)
	if c.place != nil {
		cs.unlist(c)
	}
	if c.release != nil {
		c.release()
	}
}

func (cs *connections) unlist(c *connection) {
	cs.anonymous.Remove(c.place)
	c.deadline.Stop()
	c.place = nil
}

// drop closes the connection without TLS's closing alert, whose write could block.
func (c *connection) drop() {
	conn := c.conn
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	_ = conn.Close()
}
