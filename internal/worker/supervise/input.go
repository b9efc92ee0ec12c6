package supervise

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/protocol/duplex"
)

// eofAgain is how often a terminal whose input has ended is given another Ctrl-D.
const eofAgain = 250 * time.Millisecond

// stdio is the first three descriptors for a new process. An in of zero is the supervisor's own stdin,
// which is /dev/null.
type stdio struct {
	in, out, err uintptr
	terminal     bool   // all three are one terminal, which becomes the controlling terminal
	release      func() // closes the supervisor's copies, once the process has its own
}

// input is the supervisor's end of a process's stdin: a pipe, or a terminal's master.
type input struct {
	file  *os.File
	slave *os.File // nil for a pipe; kept open so that reading the master does not fail
}

// openPipes adds a pipe for stdin to the descriptors that openOutput returns.
func openPipes(openOutput func() (stdio, error)) (*input, stdio, error) {
	output, err := openOutput()
	if err != nil {
		return nil, stdio{}, err
	}
	r, w, err := os.Pipe()
	if err != nil {
		output.release()
		return nil, stdio{}, err
	}
	return &input{file: w}, stdio{in: r.Fd(), out: output.out, err: output.err, release: func() { output.release(); r.Close() }}, nil
}

// openTerminal opens a terminal, and has p read its output.
func openTerminal(size *allotv1.TerminalSize, p *pumps) (*input, stdio, error) {
	master, slave, err := openPseudoTerminal()
	if err != nil {
		return nil, stdio{}, fmt.Errorf("cannot open a terminal: %w", err)
	}
	in := &input{master, slave}
	in.resize(size)
	p.start(master, false)
	return in, stdio{slave.Fd(), slave.Fd(), slave.Fd(), true, func() {}}, nil
}

// feed copies a stream's input to the process's stdin, until either ends.
func (in *input) feed(from *duplex.End) {
	if _, err := from.WriteTo(in.file); err != nil {
		return
	}
	if in.slave == nil {
		in.file.Close()
		return
	}
	// A terminal has no EOF. Ctrl-D ends only one read, and is lost if the program changes the terminal's
	// mode, so it is sent again and again.
	for {
		if _, err := in.file.Write([]byte{'D' - '@'}); err != nil {
			return
		}
		select {
		case <-time.After(eofAgain):
		case <-from.Done():
			return
		}
	}
}

func (in *input) resize(size *allotv1.TerminalSize) {
	cells := func(n, usual uint32) uint16 { return uint16(min(cmp.Or(n, usual), math.MaxUint16)) }
	window := unix.Winsize{Col: cells(size.GetColumns(), 80), Row: cells(size.GetRows(), 24)}
	control(in.file, func(fd int) {
		_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &window) // fails for a pipe, which has no size
	})
}

// redraw prompts the program that fills a terminal to paint it again.
func (in *input) redraw() {
	control(in.file, func(fd int) {
		if group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP); err == nil && group > 1 {
			_ = unix.Kill(-group, unix.SIGWINCH) // it may have gone
		}
	})
}

func (in *input) close() {
	in.file.Close()
	in.slave.Close() // does nothing if it is nil
}

// takeSize takes a terminal's first size out of env. Left there, it would hide every later resize from
// the program.
func takeSize(env []string) (size *allotv1.TerminalSize, rest []string) {
	size = new(allotv1.TerminalSize)
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		switch cells, _ := strconv.ParseUint(value, 10, 16); name {
		case "COLUMNS":
			size.Columns = uint32(cells)
		case "LINES":
			size.Rows = uint32(cells)
		default:
			rest = append(rest, variable)
		}
	}
	return size, rest
}
