package chart

import (
	"fmt"
	"math"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/cli/term"
	"github.com/allot/allot/internal/protocol/report"
)

// These enter and leave the alternate screen, with no cursor, and long lines cut off.
const (
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l"
	leaveScreen = "\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1049l"
)

// liveView is the state of the full-screen chart, which shows as many lines as fit and scrolls through
// the rest.
type liveView struct {
	nodes  []*allotv1.Node
	outage error
	detail *bool // the user's choice; nil for detail whenever it fits the screen
	top    int   // the first line that is shown

	page     int // how many lines of the chart the last frame had room for
	detailed bool
}

// ShowLive draws the nodes on the whole screen, and again for each new list, until the user quits or a
// signal comes. It leaves the terminal as it was, also while it is suspended. If detail is not set, it
// starts with detail only where that fits.
func ShowLive(nodes []*allotv1.Node, detail bool, lists <-chan client.NodeList) error {
	b := &liveView{nodes: nodes}
	if detail {
		b.detail = &detail
	}
	signals, keys := make(chan os.Signal, 8), make(chan string)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGWINCH, syscall.SIGTSTP, syscall.SIGCONT)
	defer signal.Stop(signals)
	go term.ReadKeys(keys)

	var tty term.RawMode
	enter := func() { tty.Set(true); fmt.Print(enterScreen) }
	leave := func() { fmt.Print(leaveScreen); tty.Set(false) }
	enter()
	defer leave()
	for last := ""; ; {
		_, rows := term.StdoutSize()
		if frame := b.frame(newRenderer(), rows); frame != last {
			fmt.Print(frame)
			last = frame
		}
		select {
		case l := <-lists:
			if l.Refused() {
				return l.Err
			}
			b.outage = l.Err
			if l.Err == nil {
				b.nodes = l.Nodes
			}
		case key := <-keys:
			switch key {
			case "q", "Q", "\x04":
				return nil
			case "\x03": // Ctrl-C, which a raw terminal does not turn into a signal
				return exit.Signalled(syscall.SIGINT)
			case "\x1a":
				_ = syscall.Kill(0, syscall.SIGTSTP) // to the whole process group, as the terminal would for Ctrl-Z
			}
			b.handleKey(key)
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
						return exit.Signalled(sig)
					}
				}
				enter()
			case syscall.SIGWINCH, syscall.SIGCONT:
			default:
				return exit.Signalled(sig)
			}
		}
	}
}

func (b *liveView) handleKey(key string) {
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
		if all := linesInDetail(b.nodes); b.detailed { // keep about the same nodes in sight
			b.top = b.top * len(b.nodes) / max(all, 1)
		} else {
			b.top = b.top * all / max(len(b.nodes), 1)
		}
	}
}

// frame returns the text and escape sequences that redraw a screen with the given number of rows.
func (b *liveView) frame(p renderer, rows int) string {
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
		status = p.paint(faultyFill.colour, "out of date, waiting for the server: "+report.Text(client.ErrorText(b.outage)))
	}
	lines := slices.Concat([]string{p.paint("1", summarise(b.nodes))}, shown, []string{Legend, status})
	return "\x1b[H\x1b[K" + strings.Join(lines, "\r\n\x1b[K")
}
