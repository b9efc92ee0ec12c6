package cli

import (
	"io"
	"sync"
	"time"
)

// stream is one of a process's two outputs.
type stream int

const (
	stdout stream = iota
	stderr
)

func (s stream) String() string { return [...]string{"stdout", "stderr"}[s] }

const eraseLine = "\r\x1b[K"

// console shares stdout and stderr among tasks' output, allot's notes and a
// status line, so that none garbles another. It is safe for concurrent use.
type console struct {
	mu      sync.Mutex
	writers [2]io.Writer
	shared  bool // both streams show on one terminal

	pending []byte // for the stream `next`; one buffer keeps the order between the two
	next    stream
	midLine [2]bool
	status  string // what the status line should say
	shown   string // what it does say
	err     error  // the first failure to write stdout
}

// write queues data, to go out no later than the next flush.
func (c *console) write(to stream, data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue(to, data)
}

// note prints a line of allot's own at once.
func (c *console) note(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.midLine[stderr] {
		c.queue(stderr, []byte("\n"))
	}
	c.queue(stderr, []byte(noteText(format, args...)))
	c.drain()
	c.draw()
}

// briefly calls use, but does not wait long for a console that is stuck behind a
// full pipe: signals must be answered and connections mended even then.
func (*console) briefly(use func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		use()
	}()
	select {
	case <-done:
	case <-time.After(moment):
	}
}

// setStatus replaces the status line; empty removes it.
func (c *console) setStatus(text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.status = text
	c.drain()
	c.draw()
}

// flush writes what is queued, and reports whether stdout has ever failed.
func (c *console) flush() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.drain()
	c.draw()
	return c.err
}

func (c *console) queue(to stream, data []byte) {
	if len(data) == 0 {
		return
	}
	if to != c.next {
		c.drain()
		c.next = to
	}
	c.pending = append(c.pending, data...)
	c.midLine[to] = data[len(data)-1] != '\n'
	if c.shared {
		c.midLine = [2]bool{c.midLine[to], c.midLine[to]}
	}
}

func (c *console) drain() {
	if len(c.pending) == 0 {
		return
	}
	if c.next == stderr || c.shared {
		c.show("")
	}
	if _, err := c.writers[c.next].Write(c.pending); err != nil && c.next == stdout && c.err == nil {
		c.err = err
	}
	c.pending = c.pending[:0]
}

// draw shows the status, unless that would overwrite a task's unfinished line.
func (c *console) draw() {
	if !c.midLine[stderr] {
		c.show(c.status)
	}
}

func (c *console) show(text string) {
	if text != c.shown {
		_, _ = io.WriteString(c.writers[stderr], eraseLine+text)
		c.shown = text
	}
}
