// Package term deals with the user's terminal: what kind it is and raw mode (terminal), typed input
// (stdin), the modes that a remote program leaves behind (modes), and the console that tasks' output
// shares with allot's notes and a progress bar (console, progress).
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

// RawMode switches the terminal on stdin into raw mode and back. Its zero value is ready, and it is
// safe for concurrent use.
type RawMode struct {
	mu     sync.Mutex
	cooked *term.State // the settings to restore; nil unless the terminal is raw
	closed bool
}

// Set turns raw mode on or off. It does nothing if stdin is not a terminal, or after Close.
func (r *RawMode) Set(raw bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case raw && r.cooked == nil && !r.closed:
		r.cooked, _ = term.MakeRaw(unix.Stdin)
	case !raw && r.cooked != nil:
		_ = term.Restore(unix.Stdin, r.cooked) // the terminal may have hung up
		r.cooked = nil
	}
}

// IsOn reports whether the terminal is raw.
func (r *RawMode) IsOn() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.cooked != nil
}

// Close restores the terminal for good.
func (r *RawMode) Close() {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	r.Set(false)
}

// NoteWriter ends allot's own lines with CRLF while the terminal is raw, so that each starts at the
// left edge.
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

// Size returns the size of the terminal on stdin, stdout or stderr, or zeros if there is none.
func Size() *allotv1.TerminalSize {
	for _, fd := range []int{unix.Stdin, unix.Stdout, unix.Stderr} {
		if columns, rows, err := term.GetSize(fd); err == nil {
			return &allotv1.TerminalSize{Columns: uint32(columns), Rows: uint32(rows)}
		}
	}
	return new(allotv1.TerminalSize)
}

// InForeground reports whether stdin, stdout and stderr are all a terminal, and the command is in its
// foreground.
func InForeground() bool {
	group, err := unix.IoctlGetInt(unix.Stdin, unix.TIOCGPGRP)
	return err == nil && group == unix.Getpgrp() && StdoutIsTerminal() && StderrIsTerminal()
}

// Type returns TERM, or "dumb" if that is not set.
func Type() string { return cmp.Or(os.Getenv("TERM"), "dumb") }

// StdoutTakesEscapes reports whether stdout obeys escape sequences.
func StdoutTakesEscapes() bool { return StdoutIsTerminal() && Type() != "dumb" }

// StdoutIsPipe reports whether stdout is a pipe.
func StdoutIsPipe() bool {
	info, err := os.Stdout.Stat()
	return err == nil && info.Mode().Type() == os.ModeNamedPipe
}
