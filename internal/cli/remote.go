package cli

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
	"github.com/allot/allot/internal/protocol/duplex"
)

// errEscaped ends a command whose user has typed the way out.
const errEscaped = exitCode(0)

// remote joins this command's stdin and terminal to a process on a worker.
type remote struct {
	interaction

	api     *client.Client
	console *console
	// leaves is told why the user is there no longer.
	leaves func(error)

	tty     terminal
	screen  *screen
	stream  atomic.Pointer[client.Stream] // nil until it starts
	carried chan struct{}
	linked  atomic.Bool // ever
	lost    atomic.Bool // the link has been down for a while
}

func newRemote(api *client.Client, console *console, how interaction, leaves func(error)) *remote {
	r := &remote{interaction: how, api: api, console: console, leaves: leaves, screen: newScreen(os.Stdout), carried: make(chan struct{})}
	if how.terminal && stdoutIsTerminal() {
		console.writers[stdout] = r.screen
	}
	if how.terminal && stderrIsTerminal() {
		console.writers[stderr] = noteWriter{Writer: os.Stderr, terminal: &r.tty}
	}
	return r
}

// start carries a stream until it is closed. The caller reads it.
func (r *remote) start(ctx context.Context, stream *client.Stream) {
	r.stream.Store(stream)
	if r.terminal {
		quit := make(chan os.Signal, 1)
		signal.Notify(quit, syscall.SIGQUIT) // which would leave the terminal raw
		go func() { r.leaves(signalled(<-quit)) }()
		r.tty.setRaw(true)
		followSize(stream)
	}
	stream.OnLink = r.linkWatcher(stream)
	go func() {
		defer close(r.carried)
		r.api.Carry(ctx, stream)
	}()
}

// linkWatcher begins to read stdin once there is somewhere to send it. While the link is
// down for long, it gives the user their terminal back.
func (r *remote) linkWatcher(stream *client.Stream) func(error) {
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
		wasRaw := r.tty.isRaw()
		r.lost.Store(true)
		r.tty.setRaw(false)
		reason := cause
		r.console.briefly(func() { r.tellOfLoss(stream.Job, reason, wasRaw) })
	}
	return func(lost error) {
		mu.Lock()
		defer mu.Unlock()
		cause = lost
		if lost != nil {
			if timer == nil {
				timer = time.AfterFunc(moment, complain)
			}
			return
		}
		if timer != nil {
			timer.Stop()
			timer = nil
		}
		if r.lost.Swap(false) && r.terminal {
			r.tty.setRaw(true)
			if r.tty.isRaw() && r.linked.Load() {
				r.console.briefly(func() { r.console.note("connected again") })
			}
		}
		if !r.linked.Swap(true) && r.stdin {
			go r.sendInput(stream)
		}
	}
}

func (r *remote) tellOfLoss(job int64, cause error, wasRaw bool) {
	switch nodeAway := connect.CodeOf(cause) == connect.CodeAborted; {
	case nodeAway && !r.linked.Load():
		r.console.note("waiting for job %d's node to start it, or to come back", job)
	case wasRaw:
		r.screen.setAside()
		r.console.note("lost the connection to job %d; waiting for it to come back, or for Ctrl-C", job)
	case nodeAway:
		r.console.note("%s; waiting for it to come back", describe(cause))
	}
}

func followSize(stream *client.Stream) {
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	resize := func() {
		if size := terminalSize(); size.Columns > 0 {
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

func (r *remote) sendInput(stream *client.Stream) {
	var keys escape
	typed, buffer := stdinIsTerminal(), make([]byte, duplex.MaxData)
	for {
		n, err := os.Stdin.Read(buffer)
		data, out := buffer[:n], false
		if typed && r.terminal {
			data, out = keys.filter(data)
		}
		stream.Put(false, data)
		switch {
		case out:
			r.leaves(errEscaped)
		case err == nil && stream.AwaitRoom() == nil:
			continue
		case err == nil:
		case typed && (r.terminal || !stdinIsTerminal()): // a terminal that hangs up reads as ended
			r.leaves(signalled(syscall.SIGHUP))
		case errors.Is(err, io.EOF):
			stream.Finish(0)
		default:
			r.leaves(fmt.Errorf("reading stdin: %w", err))
		}
		return
	}
}

// stranded reports whether the stream once got through, and has not for a while.
func (r *remote) stranded() bool { return r.linked.Load() && r.lost.Load() }

// close restores the terminal and hangs up, unless that has been done. It gives the
// other end a moment to hear of it.
func (r *remote) close() {
	stream := r.stream.Swap(nil)
	r.tty.close()
	if stream == nil {
		return
	}
	stream.Close(duplex.HangUp{})
	r.console.briefly(func() {
		r.screen.setAside()
		if !r.lost.Load() {
			<-r.carried
		}
	})
}
