package notify

import (
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/server/store"
)

// message is plain text, the same on every channel. The subject is one line.
type message struct {
	subject, body string
	at            time.Time
	id            string // the same each time that one notice is sent
}

// compose words a notice. A note can quote a command, so it is left out unless the destination is private.
func compose(n *store.Notice, user string, private bool) message {
	verb := string(n.State)
	switch n.State {
	case job.Running:
		verb = "started"
	case job.Cancelled:
		verb = "was cancelled"
	default:
	}
	var body strings.Builder
	line := func(label, text string) { fmt.Fprintf(&body, "%s: %s\n", label, oneLine(text)) }
	line("User", user)
	line("Queue", n.Queue)
	switch {
	case !n.Idle.Warned.IsZero():
		verb = "is not using its GPUs"
		line("Idle for", between(n.Idle.Since, n.Idle.Warned))
		line("May be ended for waiting work in", between(n.Idle.Warned, n.Idle.Ends))
	case n.State.Ended():
		line("Tasks", describeCounts(n.Counts))
	default:
		line("Tasks", fmt.Sprint(n.Counts.Total()))
		line("Waited", between(n.Submitted, n.Started))
	}
	if n.State.Ended() && !n.Started.IsZero() {
		line("Ran for", between(n.Started, n.Ended))
	}
	if n.State == job.Failed {
		line("Exit code", fmt.Sprint(n.ExitCode))
	}
	if private && n.Note != "" {
		line("Note", n.Note)
	}
	line("More", fmt.Sprintf("allot show %d", n.Job))
	return message{
		subject: fmt.Sprintf("allot: job %d (%s) %s", n.Job, oneLine(n.Name), verb),
		body:    body.String(),
		at:      n.At(),
		id:      fmt.Sprintf("%d.%s.%d", n.Job, n.State, n.At().UnixNano()),
	}
}

func describeCounts(c job.Counts) string {
	var parts []string
	add := func(n int, state job.State) {
		if n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", state))
		}
	}
	add(c.Succeeded, job.Succeeded)
	add(c.Failed, job.Failed)
	add(c.Cancelled, job.Cancelled)
	return strings.Join(parts, ", ")
}

func between(from, to time.Time) string {
	return job.FormatDuration(max(to.Sub(from), 0).Round(time.Second))
}

// oneLine shortens a user's text, and keeps it from beginning a line or a header of its own.
func oneLine(text string) string {
	return fmt.Sprintf("%.1000s", strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp) {
			return ' '
		}
		return r
	}, text))
}
