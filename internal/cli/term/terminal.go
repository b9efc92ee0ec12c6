package term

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

// RawMode is the user's own, while a remote one stands in for it. It is safe for concurrent use.
type RawMode struct {
	mu     sync.Mutex
	cooked *term.State // set while it is raw
	closed bool
}

// Set does nothing if stdin is no terminal.
func (t *RawMode) Set(raw bool) {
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

func (t *RawMode) IsOn() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.cooked != nil
}

// Close restores the terminal for good.
func (t *RawMode) Close() {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	t.Set(false)
}

// NoteWriter keeps allot's own lines straight on a raw terminal.
type NoteWriter struct {
	io.Writer

	Raw *RawMode
}

func (w NoteWriter) Write(text []byte) (int, error) {
	if !w.Raw.IsOn() {
		return w.Writer.Write(text)
	}
	_, err := w.Writer.Write(bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n")))
	return len(text), err
}

// StdinIsTerminal reports whether stdin is a terminal.
func StdinIsTerminal() bool { return term.IsTerminal(unix.Stdin) }

// StdoutIsTerminal reports whether stdout is a terminal.
func StdoutIsTerminal() bool { return term.IsTerminal(unix.Stdout) }

// StderrIsTerminal reports whether stderr is a terminal.
func StderrIsTerminal() bool { return term.IsTerminal(unix.Stderr) }

// These are assumed of a terminal that does not know its size.
const defaultWidth, defaultHeight = 80, 24

// StdoutSize returns the size of stdout's terminal, or 80 by 24 if that is not known.
func StdoutSize() (columns, rows int) {
	columns, rows, _ = term.GetSize(unix.Stdout)
	return cmp.Or(max(columns, 0), defaultWidth), cmp.Or(max(rows, 0), defaultHeight)
}

// Size has zeros if there is no terminal.
func Size() *allotv1.TerminalSize {
	for _, fd := range []int{unix.Stdin, unix.Stdout, unix.Stderr} {
		if columns, rows, err := term.GetSize(fd); err == nil {
			return &allotv1.TerminalSize{Columns: uint32(columns), Rows: uint32(rows)}
		}
	}
	return new(allotv1.TerminalSize)
}

// InForeground reports whether the command has a terminal to itself, in the foreground.
func InForeground() bool {
	group, err := unix.IoctlGetInt(unix.Stdin, unix.TIOCGPGRP)
	return err == nil && group == unix.Getpgrp() && StdoutIsTerminal() && StderrIsTerminal()
}

func Type() string { return cmp.Or(os.Getenv("TERM"), "dumb") }

// StdoutTakesEscapes reports whether stdout obeys escape sequences.
func StdoutTakesEscapes() bool { return StdoutIsTerminal() && Type() != "dumb" }

func StdoutIsPipe() bool {
	info, err := os.Stdout.Stat()
	return err == nil && info.Mode().Type() == os.ModeNamedPipe
}
