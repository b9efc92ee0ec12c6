package follow

import (
	"context"
	"sync"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/cli/term"
	"github.com/allot/allot/internal/protocol/duplex"
)

// Task opens streams to one task, whichever attempt of it is running.
type Task struct {
	ctx     context.Context
	api     *client.Client
	console *term.Console
	ref     client.Ref

	mu      sync.Mutex
	carried map[*client.Stream]chan struct{} // the open streams; a channel is closed once the task has heard of the end
}

// Reach calls serve with a running task of target. It returns when serve does, a signal comes or the task
// has ended for good, and first hangs up the streams that are still open.
func Reach(ctx context.Context, api *client.Client, target client.Ref, serve func(*Task) error) error {
	if err := api.CheckReach(ctx, target.Job); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	console := term.NewConsole()
	_, ref, err := chooseAttempt(ctx, api, console, target)
	if err != nil {
		return err
	}
	api.OnOutage = NoteOutages(console)
	t := &Task{ctx: ctx, api: api, console: console, ref: ref, carried: map[*client.Stream]chan struct{}{}}
	defer t.awaitStreams(true)
	signals, served := exit.CatchSignals(), make(chan error, 1)
	watch := New(api, console, ref.WatchRequest(), nil).Start(ctx)
	go func() { served <- serve(t) }()
	select {
	case err := <-served:
		return err
	case sig := <-signals:
		return exit.Signalled(sig)
	case err := <-watch.done:
		if err != nil {
			return err
		}
	}
	// The last output and exit codes are still on their way to the caller.
	t.awaitStreams(false)
	select {
	case err = <-served:
	case <-signals:
	case <-time.After(term.ShortWait):
		console.Note("%s has ended", ref)
	}
	return err
}

// Open begins a stream, and keeps it connected until it is closed.
func (t *Task) Open(opening *allotv1.Opening) (*duplex.End, error) {
	attempt, _, err := chooseAttempt(t.ctx, t.api, t.console, t.ref)
	if err != nil {
		return nil, err
	}
	opening.Attempt = attempt.GetId()
	stream, done := client.NewStream(t.ref.Job, opening), make(chan struct{})
	t.mu.Lock()
	defer t.mu.Unlock()
	t.carried[stream] = done
	go func() {
		t.api.Carry(t.ctx, stream)
		close(done)
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.carried, stream)
	}()
	return stream.End, nil
}

// Note tells the user why a stream has failed.
func (t *Task) Note(err error) { t.console.Note("a connection failed: %s", client.ErrorText(err)) }

// awaitStreams waits briefly for the open streams to end. If hangUp is set, it closes them first.
func (t *Task) awaitStreams(hangUp bool) {
	var open []chan struct{}
	t.mu.Lock()
	for stream, done := range t.carried {
		open = append(open, done)
		if hangUp {
			stream.Close(duplex.HangUp{})
		}
	}
	t.mu.Unlock()
	t.console.WithTimeout(func() {
		for _, done := range open {
			<-done
		}
	})
}
