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
	v := &liveView{nodes: nodes}
	if detail {
		v.detail = &detail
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
		if frame := v.frame(newRenderer(), rows); frame != last {
			fmt.Print(frame)
			last = frame
		}
		select {
		case l := <-lists:
			if l.Refused() {
				return l.Err
			}
			v.outage = l.Err
			if l.Err == nil {
				v.nodes = l.Nodes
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
			v.handleKey(key)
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

func (v *liveView) handleKey(key string) {
	switch key {
	case "j", "\r", "\x1b[B":
		v.top++
	case "k", "\x1b[A":
		v.top--
	case " ", "\x1b[6~":
		v.top += v.page
	case "b", "\x1b[5~":
		v.top -= v.page
	case "g", "\x1b[H", "\x1b[1~":
		v.top = 0
	case "G", "\x1b[F", "\x1b[4~":
		v.top = math.MaxInt
	case "d":
		v.detail = new(!v.detailed)
		if all := linesInDetail(v.nodes); v.detailed { // keep about the same nodes in sight
			v.top = v.top * len(v.nodes) / max(all, 1)
		} else {
			v.top = v.top * all / max(len(v.nodes), 1)
		}
	}
}

// frame returns the text and escape sequences that redraw a screen with the given number of rows.
func (v *liveView) frame(r renderer, rows int) string {
	const ownRows = 3 // the summary, the legend and the status
	v.page = max(rows-ownRows, 1)
	v.detailed = linesInDetail(v.nodes) <= v.page
	if v.detail != nil {
		v.detailed = *v.detail
	}
	all := r.draw(v.nodes, v.detailed)
	v.top = max(min(v.top, len(all)-v.page), 0)
	shown := make([]string, v.page)
	status := "q quits, d switches detail"
	if count := copy(shown, all[v.top:]); count < len(all) {
		status = fmt.Sprintf("lines %d-%d of %d: arrows and space scroll, %s", v.top+1, v.top+count, len(all), status)
	}
	if v.outage != nil {
		status = r.paint(faultyFill.colour, "out of date, waiting for the server: "+report.Text(client.ErrorText(v.outage)))
	}
	lines := slices.Concat([]string{r.paint("1", summarise(v.nodes))}, shown, []string{Legend, status})
	return "\x1b[H\x1b[K" + strings.Join(lines, "\r\n\x1b[K")
}
