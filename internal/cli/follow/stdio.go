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
	s := &stdio{Interaction: how, api: api, console: console, onLeave: leaves, modes: term.NewModeTracker(os.Stdout), carried: make(chan struct{})}
	if how.Terminal && term.StdoutIsTerminal() {
		console.Writers[term.Stdout] = s.modes
	}
	if how.Terminal && term.StderrIsTerminal() {
		console.Writers[term.Stderr] = term.NoteWriter{Writer: os.Stderr, Raw: &s.raw}
	}
	return s
}

// start connects a stream and keeps it connected until it is closed. It sends the input; the caller
// reads the output.
func (s *stdio) start(ctx context.Context, stream *client.Stream) {
	s.stream.Store(stream)
	if s.Terminal {
		quit := make(chan os.Signal, 1)
		signal.Notify(quit, syscall.SIGQUIT) // dying of it would leave the terminal raw
		go func() { s.onLeave(exit.Signalled(<-quit)) }()
		s.raw.Set(true)
		followSize(stream)
	}
	stream.OnLink = s.linkWatcher(stream)
	go func() {
		defer close(s.carried)
		s.api.Carry(ctx, stream)
	}()
}

// linkWatcher returns the stream's OnLink, which begins to send stdin when the stream first connects.
// While the connection is down for longer than term.ShortWait, it takes the terminal out of raw mode,
// so that Ctrl-C works.
func (s *stdio) linkWatcher(stream *client.Stream) func(error) {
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
		wasRaw := s.raw.IsOn()
		s.lost.Store(true)
		s.raw.Set(false)
		reason := cause
		s.console.WithTimeout(func() { s.noteLoss(stream.Job, reason, wasRaw) })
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
		if s.lost.Swap(false) && s.Terminal {
			s.raw.Set(true)
			if s.raw.IsOn() && s.linked.Load() {
				s.console.WithTimeout(func() { s.console.Note("connected again") })
			}
		}
		if !s.linked.Swap(true) && s.Stdin {
			go s.sendInput(stream)
		}
	}
}

func (s *stdio) noteLoss(job int64, cause error, wasRaw bool) {
	switch nodeAway := connect.CodeOf(cause) == connect.CodeAborted; {
	case nodeAway && !s.linked.Load():
		s.console.Note("waiting for job %d's node to start it, or to come back", job)
	case wasRaw:
		s.modes.Restore()
		s.console.Note("lost the connection to job %d; waiting for it to come back, or for Ctrl-C", job)
	case nodeAway:
		s.console.Note("%s; waiting for it to come back", client.ErrorText(cause))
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

func (s *stdio) sendInput(stream *client.Stream) {
	var keys term.EscapeFilter
	typed, buffer := term.StdinIsTerminal(), make([]byte, duplex.MaxData)
	for {
		n, err := os.Stdin.Read(buffer)
		data, out := buffer[:n], false
		if typed && s.Terminal {
			data, out = keys.Filter(data)
		}
		stream.Put(false, data)
		switch {
		case out:
			s.onLeave(errEscaped)
		case err == nil && stream.AwaitRoom() == nil:
			continue
		case err == nil:
		case typed && (s.Terminal || !term.StdinIsTerminal()): // a terminal that hangs up reads as ended
			s.onLeave(exit.Signalled(syscall.SIGHUP))
		case errors.Is(err, io.EOF):
			stream.Finish(0)
		default:
			s.onLeave(fmt.Errorf("reading stdin: %w", err))
		}
		return
	}
}

// disconnected reports whether the stream was connected once, and has now been down for a while.
func (s *stdio) disconnected() bool { return s.linked.Load() && s.lost.Load() }

// close restores the terminal and hangs up, unless that has been done. It waits briefly for the hang-up
// to reach the other end.
func (s *stdio) close() {
	stream := s.stream.Swap(nil)
	s.raw.Close()
	if stream == nil {
		return
	}
	stream.Close(duplex.HangUp{})
	s.console.WithTimeout(func() {
		s.modes.Restore()
		if !s.lost.Load() {
			<-s.carried
		}
	})
}
