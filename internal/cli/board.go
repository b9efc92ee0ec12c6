package cli

import (
	"fmt"
	"math"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/protocol/report"
)

// These enter and leave the alternate screen, with no cursor, and long lines cut off.
const (
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l"
	leaveScreen = "\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1049l"
)

// board is the picture of the nodes on a whole screen, of which it shows what fits.
type board struct {
	nodes  []*allotv1.Node
	outage error
	detail *bool // nil for as much as fits
	top    int   // the first line that is shown

	page     int // how many were, last time
	detailed bool
}

// showLive draws until the user quits or a signal comes, and leaves the terminal as it was.
func showLive(nodes []*allotv1.Node, detail bool, looks <-chan look) error {
	b := &board{nodes: nodes}
	if detail {
		b.detail = &detail
	}
	signals, keys := make(chan os.Signal, 8), make(chan string)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGWINCH, syscall.SIGTSTP, syscall.SIGCONT)
	defer signal.Stop(signals)
	go readKeys(keys)

	var tty terminal
	enter := func() { tty.setRaw(true); fmt.Print(enterScreen) }
	leave := func() { fmt.Print(leaveScreen); tty.setRaw(false) }
	enter()
	defer leave()
	for last := ""; ; {
		_, rows := stdoutSize()
		if frame := b.frame(newPicture(), rows); frame != last {
			fmt.Print(frame)
			last = frame
		}
		select {
		case l := <-looks:
			if l.hopeless() {
				return l.err
			} else if b.outage = l.err; l.err == nil {
				b.nodes = l.nodes
			}
		case key := <-keys:
			switch key {
			case "q", "Q", "\x04":
				return nil
			case "\x03": // a raw terminal makes no signals
				return signalled(syscall.SIGINT)
			case "\x1a":
				_ = syscall.Kill(0, syscall.SIGTSTP) // to the whole job, as the terminal would
			}
			b.press(key)
		case sig := <-signals:
			last = ""
			switch sig {
			case syscall.SIGTSTP:
				leave()
				_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
				for sig = range signals {
					if sig == syscall.SIGCONT {
						break
					} else if sig != syscall.SIGWINCH && sig != syscall.SIGTSTP {
						return signalled(sig)
					}
				}
				enter()
			case syscall.SIGWINCH, syscall.SIGCONT:
			default:
				return signalled(sig)
			}
		}
	}
}

var keyPattern = lazy.Regexp(`\x1b[\[O][\d;]*[A-Za-z~]|(?s:.)`)

// readKeys sends each key that is typed, if stdin is a terminal.
func readKeys(keys chan<- string) {
	for typed := make([]byte, 256); stdinIsTerminal(); {
		n, err := os.Stdin.Read(typed)
		if err != nil {
			return
		}
		for _, key := range keyPattern().FindAllString(string(typed[:n]), -1) {
			keys <- strings.Replace(key, "\x1bO", "\x1b[", 1)
		}
	}
}

func (b *board) press(key string) {
	switch key {
	case "j", "\r", "\x1b[B":
		b.top++
	case "k", "\x1b[A":
		b.top--
	case " ", "\x1b[6~":
		b.top += b.page
	case "b", "\x1b[5~":
		b.top -= b.page
	case "g", "\x1b[H", "\x1b[1~":
		b.top = 0
	case "G", "\x1b[F", "\x1b[4~":
		b.top = math.MaxInt
	case "d":
		b.detail = new(!b.detailed)
		if all := linesInDetail(b.nodes); b.detailed { // so that about the same nodes stay in sight
			b.top = b.top * len(b.nodes) / max(all, 1)
		} else {
			b.top = b.top * all / max(len(b.nodes), 1)
		}
	}
}

// frame returns what redraws a screen of so many rows.
func (b *board) frame(p picture, rows int) string {
	const ownRows = 3 // the summary, the legend and the status
	b.page = max(rows-ownRows, 1)
	b.detailed = linesInDetail(b.nodes) <= b.page
	if b.detail != nil {
		b.detailed = *b.detail
	}
	all := p.draw(b.nodes, b.detailed)
	b.top = max(min(b.top, len(all)-b.page), 0)
	shown := make([]string, b.page)
	status := "q quits, d switches detail"
	if count := copy(shown, all[b.top:]); count < len(all) {
		status = fmt.Sprintf("lines %d-%d of %d: arrows and space scroll, %s", b.top+1, b.top+count, len(all), status)
	}
	if b.outage != nil {
		status = p.paint(faultyInk.colour, "out of date, waiting for the server: "+report.Text(describe(b.outage)))
	}
	lines := slices.Concat([]string{p.paint("1", summarise(b.nodes))}, shown, []string{barLegend, status})
	return "\x1b[H\x1b[K" + strings.Join(lines, "\r\n\x1b[K")
}
