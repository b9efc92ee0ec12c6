package term

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"sync"

	"github.com/allot/allot/internal/base/lazy"
)

// usualModes has the private modes of xterm that can make a terminal unfit for a shell, each with the
// value that a shell needs.
var usualModes = map[int]bool{
	1:  false,                           // application cursor keys
	25: true,                            // the cursor shows
	47: false, 1047: false, 1049: false, // the alternate screen
	1000: false, 1002: false, 1003: false, 1006: false, // mouse reports
	1004: false, // focus reports
	2004: false, // bracketed paste
}

// plainText resets the keypad, the scrolling region (which moves the cursor) and the colours.
const plainText = "\x1b>\x1b7\x1b[r\x1b8\x1b[0m"

// longestSwitch is how many bytes of output are kept, to find an escape sequence that is split between
// two writes.
const longestSwitch = 64

var modeSwitch = lazy.Regexp(`\x1b\[\?([\d;]+)([hl])`)

// ModeTracker passes a remote terminal's output on, and remembers which modes the output has switched.
// A program that is cut off cannot switch them back, so Restore does.
type ModeTracker struct {
	to io.Writer

	mu       sync.Mutex
	switched map[int]bool // the modes that differ from usualModes, with their values
	last     []byte       // the end of the output so far
	restored bool         // Restore has undone switched, and the next Write applies it again
}

// NewModeTracker returns a tracker that writes to a terminal in its usual modes.
func NewModeTracker(to io.Writer) *ModeTracker {
	return &ModeTracker{to: to, switched: map[int]bool{}}
}

func (m *ModeTracker) Write(output []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.restored {
		m.restored = false
		m.set(m.switched)
	}
	text := slices.Concat(m.last, output) // seeing a switch twice does no harm
	for _, match := range modeSwitch().FindAllSubmatch(text, -1) {
		for number := range bytes.SplitSeq(match[1], []byte(";")) {
			mode, _ := strconv.Atoi(string(number))
			if usual, known := usualModes[mode]; known && usual != (match[2][0] == 'h') {
				m.switched[mode] = !usual
			} else {
				delete(m.switched, mode)
			}
		}
	}
	m.last = text[max(len(text)-longestSwitch, 0):]
	return m.to.Write(output)
}

// Restore gives the terminal its usual modes, until the next output.
func (m *ModeTracker) Restore() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.restored && len(m.switched) > 0 {
		m.restored = true
		_, _ = io.WriteString(m.to, plainText) // the terminal may have hung up
		m.set(usualModes)
	}
}

func (m *ModeTracker) set(values map[int]bool) {
	for _, mode := range slices.Sorted(maps.Keys(m.switched)) {
		letter := 'l'
		if values[mode] {
			letter = 'h'
		}
		fmt.Fprintf(m.to, "\x1b[?%d%c", mode, letter)
	}
}
