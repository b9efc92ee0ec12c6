package term

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/allot/allot/internal/protocol/report"
)

// Stream is one of a process's two outputs.
type Stream int

// The two outputs.
const (
	Stdout Stream = iota
	Stderr
)

func (s Stream) String() string { return [...]string{"stdout", "stderr"}[s] }

// ShortWait is how long a delay may last before the user is told of it, or a command stops waiting.
const ShortWait = 2 * time.Second

const eraseLine = "\r\x1b[K"

// Console shares stdout and stderr among tasks' output, allot's notes and a
// status line, so that none garbles another. It is safe for concurrent use.
type Console struct {
	mu      sync.Mutex
	Writers [2]io.Writer
	Shared  bool // both streams show on one terminal

	pending []byte // unwritten bytes for the stream next; a single buffer keeps the order between the streams
	next    Stream
	midLine [2]bool
	status  string // what the status line should say
	shown   string // what the status line says now
	err     error  // the first failure to write stdout
}

// Write queues data, which goes out no later than the next Flush.
func (c *Console) Write(to Stream, data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue(to, data)
}

// Note prints a line of allot's own at once.
func (c *Console) Note(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.midLine[Stderr] {
		c.queue(Stderr, []byte("\n"))
	}
	c.queue(Stderr, []byte(FormatNote(format, args...)))
	c.drain()
	c.draw()
}

// WithTimeout calls use, and waits for it no longer than ShortWait. The console can be stuck behind a
// full pipe, and signals must be answered and connections restored even then.
func (*Console) WithTimeout(use func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		use()
	}()
	select {
	case <-done:
	case <-time.After(ShortWait):
	}
}

// SetStatus replaces the status line; empty removes it.
func (c *Console) SetStatus(text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.status = text
	c.drain()
	c.draw()
}

// Flush writes what is queued, and returns the first error that writing to stdout has ever had.
func (c *Console) Flush() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.drain()
	c.draw()
	return c.err
}

func (c *Console) queue(to Stream, data []byte) {
	if len(data) == 0 {
		return
	}
	if to != c.next {
		c.drain()
		c.next = to
	}
	c.pending = append(c.pending, data...)
	c.midLine[to] = data[len(data)-1] != '\n'
	if c.Shared {
		c.midLine = [2]bool{c.midLine[to], c.midLine[to]}
	}
}

func (c *Console) drain() {
	if len(c.pending) == 0 {
		return
	}
	if c.next == Stderr || c.Shared {
		c.show("")
	}
	if _, err := c.Writers[c.next].Write(c.pending); err != nil && c.next == Stdout && c.err == nil {
		c.err = err
	}
	c.pending = c.pending[:0]
}

// draw shows the status, unless that would overwrite a task's unfinished line.
func (c *Console) draw() {
	if !c.midLine[Stderr] {
		c.show(c.status)
	}
}

func (c *Console) show(text string) {
	if text != c.shown {
		_, _ = io.WriteString(c.Writers[Stderr], eraseLine+text)
		c.shown = text
	}
}

// NewConsole returns the process's own console.
func NewConsole() *Console {
	return &Console{
		Writers: [2]io.Writer{os.Stdout, os.Stderr},
		Shared:  StdoutIsTerminal() && StderrIsTerminal(),
	}
}

// FormatNote returns a message of allot's own as it is printed: after "allot: ", with control
// characters escaped, and with a final newline.
func FormatNote(format string, args ...any) string {
	text := strings.ReplaceAll(strings.TrimSpace(fmt.Sprintf(format, args...)), "\t", "  ")
	return "allot: " + report.Lines(text) + "\n"
}
