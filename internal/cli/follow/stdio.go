package follow

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/cli/term"
	"github.com/allot/allot/internal/protocol/duplex"
)

// errEscaped ends a command whose user has typed the escape sequence, Enter ~ and a dot.
const errEscaped = exit.Code(0)

// stdio joins this command's stdin and terminal to a process on a worker.
type stdio struct {
	Interaction

	api     *client.Client
	console *term.Console
	// onLeave is called with the reason when the user leaves, or stdin fails.
	onLeave func(error)

	raw     term.RawMode
	modes   *term.ModeTracker
	stream  atomic.Pointer[client.Stream] // nil before start and after close
	carried chan struct{}
	linked  atomic.Bool // the stream has connected at least once
	lost    atomic.Bool // the link has been down for a while
}

func newStdio(api *client.Client, console *term.Console, how Interaction, leaves func(error)) *stdio {
	r := &stdio{Interaction: how, api: api, console: console, onLeave: leaves, modes: term.NewModeTracker(os.Stdout), carried: make(chan struct{})}
	if how.Terminal && term.StdoutIsTerminal() {
		console.Writers[term.Stdout] = r.modes
	}
	if how.Terminal && term.StderrIsTerminal() {
		console.Writers[term.Stderr] = term.NoteWriter{Writer: os.Stderr, Raw: &r.raw}
	}
	return r
}

// start connects a stream and keeps it connected until it is closed. It sends the input; the caller
// reads the output.
func (r *stdio) start(ctx context.Context, stream *client.Stream) {
	r.stream.Store(stream)
	if r.Terminal {
		quit := make(chan os.Signal, 1)
		signal.Notify(quit, syscall.SIGQUIT) // dying of it would leave the terminal raw
		go func() { r.onLeave(exit.Signalled(<-quit)) }()
		r.raw.Set(true)
		followSize(stream)
	}
	stream.OnLink = r.linkWatcher(stream)
	go func() {
		defer close(r.carried)
		r.api.Carry(ctx, stream)
	}()
}

// linkWatcher returns the stream's OnLink, which begins to send stdin when the stream first connects.
// While the connection is down for longer than term.ShortWait, it takes the terminal out of raw mode,
// so that Ctrl-C works.
func (r *stdio) linkWatcher(stream *client.Stream) func(error) {
	var (
		mu    sync.Mutex
		cause error
		timer *time.Timer
	)
	complain := func() {
		mu.Lock()
		defer mu.Unlock()
		if cause == nil || stream.Err() != nil {
			return
		}
		wasRaw := r.raw.IsOn()
		r.lost.Store(true)
		r.raw.Set(false)
		reason := cause
		r.console.WithTimeout(func() { r.noteLoss(stream.Job, reason, wasRaw) })
	}
	return func(lost error) {
		mu.Lock()
		defer mu.Unlock()
		cause = lost
		if lost != nil {
			if timer == nil {
				timer = time.AfterFunc(term.ShortWait, complain)
			}
			return
		}
		if timer != nil {
			timer.Stop()
			timer = nil
		}
		if r.lost.Swap(false) && r.Terminal {
			r.raw.Set(true)
			if r.raw.IsOn() && r.linked.Load() {
				r.console.WithTimeout(func() { r.console.Note("connected again") })
			}
		}
		if !r.linked.Swap(true) && r.Stdin {
			go r.sendInput(stream)
		}
	}
}

func (r *stdio) noteLoss(job int64, cause error, wasRaw bool) {
	switch nodeAway := connect.CodeOf(cause) == connect.CodeAborted; {
	case nodeAway && !r.linked.Load():
		r.console.Note("waiting for job %d's node to start it, or to come back", job)
	case wasRaw:
		r.modes.Restore()
		r.console.Note("lost the connection to job %d; waiting for it to come back, or for Ctrl-C", job)
	case nodeAway:
		r.console.Note("%s; waiting for it to come back", client.ErrorText(cause))
	}
}

func followSize(stream *client.Stream) {
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	resize := func() {
		if size := term.Size(); size.Columns > 0 {
			stream.Resize(size)
		}
	}
	resize()
	go func() {
		for range resized {
			resize()
		}
	}()
}

func (r *stdio) sendInput(stream *client.Stream) {
	var keys term.EscapeFilter
	typed, buffer := term.StdinIsTerminal(), make([]byte, duplex.MaxData)
	for {
		n, err := os.Stdin.Read(buffer)
		data, out := buffer[:n], false
		if typed && r.Terminal {
			data, out = keys.Filter(data)
		}
		stream.Put(false, data)
		switch {
		case out:
			r.onLeave(errEscaped)
		case err == nil && stream.AwaitRoom() == nil:
			continue
		case err == nil:
		case typed && (r.Terminal || !term.StdinIsTerminal()): // a terminal that hangs up reads as ended
			r.onLeave(exit.Signalled(syscall.SIGHUP))
		case errors.Is(err, io.EOF):
			stream.Finish(0)
		default:
			r.onLeave(fmt.Errorf("reading stdin: %w", err))
		}
		return
	}
}

// disconnected reports whether the stream was connected once, and has now been down for a while.
func (r *stdio) disconnected() bool { return r.linked.Load() && r.lost.Load() }

// close restores the terminal and hangs up, unless that has been done. It waits briefly for the hang-up
// to reach the other end.
func (r *stdio) close() {
	stream := r.stream.Swap(nil)
	r.raw.Close()
	if stream == nil {
		return
	}
	stream.Close(duplex.HangUp{})
	r.console.WithTimeout(func() {
		r.modes.Restore()
		if !r.lost.Load() {
			<-r.carried
		}
	})
}
