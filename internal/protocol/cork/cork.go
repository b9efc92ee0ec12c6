// Package cork wraps the connection beneath TLS, and sends the records of one large write together.
//
// crypto/tls makes a system call for each record of 16 KiB, and each call wakes the peer. That costs a
// stream several times as much as its encryption does.
package cork

import (
	"net"
	"sync"
	"time"
)

const (
	// fullRecord is the size from which a record is most likely not the last of its write.
	fullRecord = 16 << 10
	// maxDelay is how long a full record waits for the next one, in case it was the last after all.
	maxDelay   = time.Millisecond
	maxPending = 128 << 10
)

var buffers = sync.Pool{New: func() any { return new([maxPending]byte) }}

type conn struct {
	net.Conn

	mu      sync.Mutex
	pending []byte // the records not yet sent; nil, or a slice of one of buffers
	timer   *time.Timer
	err     error // the first failure to send pending records
}

// Conn returns c with a Write that may delay a full record for a moment. If a delayed record cannot be
// sent, later writes fail.
func Conn(c net.Conn) net.Conn { return &conn{Conn: c} }

func (c *conn) Write(record []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.pending)+len(record) > maxPending {
		c.flush()
	}
	switch {
	case c.err != nil:
		return 0, c.err
	case c.pending == nil && (len(record) < fullRecord || len(record) > maxPending):
		return c.Conn.Write(record)
	case c.pending == nil:
		c.pending, c.timer = buffers.Get().(*[maxPending]byte)[:0], time.AfterFunc(maxDelay, c.expire)
	}
	c.pending = append(c.pending, record...)
	if len(record) < fullRecord {
		c.flush()
	}
	return len(record), c.err
}

func (c *conn) expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flush()
}

func (c *conn) flush() {
	if c.pending == nil {
		return
	}
	c.timer.Stop()
	_, c.err = c.Conn.Write(c.pending)
	buffers.Put((*[maxPending]byte)(c.pending[:maxPending]))
	c.pending = nil
}

// Listener wraps each connection that it accepts with [Conn].
type Listener struct{ net.Listener }

// Accept implements net.Listener.
func (l Listener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return Conn(c), nil
}
