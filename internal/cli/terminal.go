package cli

import (
	"bytes"
	"cmp"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	allotv1 "github.com/allot/allot/api/allot/v1"
)

// terminal is the user's own, while a remote one stands in for it. It is safe for concurrent use.
type terminal struct {
	mu     sync.Mutex
	cooked *term.State // set while it is raw
	closed bool
}

// setRaw does nothing if stdin is no terminal.
func (t *terminal) setRaw(raw bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case raw && t.cooked == nil && !t.closed:
		t.cooked, _ = term.MakeRaw(unix.Stdin)
	case !raw && t.cooked != nil:
		_ = term.Restore(unix.Stdin, t.cooked) // it may have hung up
		t.cooked = nil
	}
}

func (t *terminal) isRaw() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.cooked != nil
}

// close restores the terminal for good.
func (t *terminal) close() {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	t.setRaw(false)
}

// noteWriter keeps allot's own lines straight on a raw terminal.
type noteWriter struct {
	io.Writer

	terminal *terminal
}

func (w noteWriter) Write(text []byte) (int, error) {
	if !w.terminal.isRaw() {
		return w.Writer.Write(text)
	}
	_, err := w.Writer.Write(bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n")))
	return len(text), err
}

// stdinIsTerminal reports whether stdin is a terminal.
func stdinIsTerminal() bool { return term.IsTerminal(unix.Stdin) }

// stdoutIsTerminal reports whether stdout is a terminal.
func stdoutIsTerminal() bool { return term.IsTerminal(unix.Stdout) }

// stderrIsTerminal reports whether stderr is a terminal.
func stderrIsTerminal() bool { return term.IsTerminal(unix.Stderr) }

// stdoutSize returns the size of stdout's terminal, or 80 by 24 if that is not known.
func stdoutSize() (columns, rows int) {
	columns, rows, _ = term.GetSize(unix.Stdout)
	return cmp.Or(max(columns, 0), defaultWidth), cmp.Or(max(rows, 0), defaultHeight)
}

// terminalSize has zeros if there is no terminal.
func terminalSize() *allotv1.TerminalSize {
	for _, fd := range []int{unix.Stdin, unix.Stdout, unix.Stderr} {
		if columns, rows, err := term.GetSize(fd); err == nil {
			return &allotv1.TerminalSize{Columns: uint32(columns), Rows: uint32(rows)}
		}
	}
	return new(allotv1.TerminalSize)
}

// atTerminal reports whether the command has a terminal to itself, in the foreground.
func atTerminal() bool {
	group, err := unix.IoctlGetInt(unix.Stdin, unix.TIOCGPGRP)
	return err == nil && group == unix.Getpgrp() && stdoutIsTerminal() && stderrIsTerminal()
}

func terminalType() string { return cmp.Or(os.Getenv("TERM"), "dumb") }

// escape finds ssh's way out among the keys: ~. at the start of a line. There ~~ types one ~.
type escape struct{ midLine, tilde bool }

// filter returns the keys to pass on, and whether the user wants out after them.
func (e *escape) filter(keys []byte) (passed []byte, out bool) {
	for _, key := range keys {
		switch {
		case e.tilde && key == '.':
			return passed, true
		case e.tilde && key != '~':
			passed = append(passed, '~')
		case !e.tilde && !e.midLine && key == '~':
			e.tilde = true
			continue
		}
		passed = append(passed, key)
		e.tilde, e.midLine = false, key != '\r' && key != '\n'
	}
	return passed, false
}
