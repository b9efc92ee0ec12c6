package follow

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/cli/term"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/protocol/convert"
)

// Exec runs a command, or a shell if there is none, beside a running task of target. It returns the
// command's exit code as an error, or nil for 0.
func Exec(ctx context.Context, api *client.Client, target client.Ref, args []string, how Interaction) error {
	console := term.NewConsole()
	attempt, _, err := chooseAttempt(ctx, api, console, target)
	if err != nil {
		return err
	}
	command := &allotv1.Command{Args: args}
	if how.Terminal {
		command.Terminal, command.Term = term.Size(), term.Type()
	}
	stream := client.NewStream(target.Job, &allotv1.Opening{Attempt: attempt.GetId(), Command: command})
	return Join(ctx, api, console, stream, how)
}

// Join carries a stream to a command, and joins that to this process's stdio. It returns the command's
// exit code as an error, or nil for 0.
func Join(ctx context.Context, api *client.Client, console *term.Console, stream *client.Stream, how Interaction) (err error) {
	signals, results := exit.CatchSignals(), make(chan error, 1)
	end := func(err error) {
		if errors.Is(err, errEscaped) {
			err = exit.Signalled(syscall.SIGHUP)
		}
		select {
		case results <- err:
		default:
		}
	}
	api.OnOutage = NoteOutages(console)
	s := newStdio(api, console, how, end)
	if !how.Stdin {
		stream.Finish(0)
		defer term.WarnOfUnreadInput(console, "add -i for that")()
	}
	s.start(ctx, stream)
	go func() { end(printStream(console, stream)) }()
	select {
	case err = <-results:
	case sig := <-signals:
		err = exit.Signalled(sig)
	}
	s.close()
	return err
}

// printStream prints a remote command's output until it ends, and returns its exit code as an error, or
// nil for 0.
func printStream(console *term.Console, from *client.Stream) error {
	for {
		piece, err := from.Read()
		switch {
		case err != nil:
			return err
		case piece.EOF && piece.ExitCode != 0:
			return exit.Code(piece.ExitCode)
		case piece.EOF:
			return nil
		case piece.Stderr:
			console.Write(term.Stderr, piece.Data)
		default:
			console.Write(term.Stdout, piece.Data)
		}
		if err := console.Flush(); err != nil {
			return exit.BrokenStdout(err)
		}
	}
}

// errNotRunning is wrapped by chooseAttempt's error if nothing runs.
var errNotRunning = errors.New("is not running")

// chooseAttempt returns the running attempt of a task, and the task's name. For a whole job it chooses
// the running attempt that started first.
func chooseAttempt(ctx context.Context, api *client.Client, console *term.Console, target client.Ref) (*allotv1.Attempt, client.Ref, error) {
	running, err := api.ListAttempts(ctx, &allotv1.ListAttemptsRequest{
		Job: target.Job, Task: target.Task, Outcomes: []allotv1.Outcome{allotv1.Outcome_OUTCOME_RUNNING}, Limit: 1,
	})
	if err != nil {
		return nil, client.Ref{}, err
	}
	if len(running.Attempts) > 0 && !running.More {
		attempt := running.Attempts[0]
		return attempt, client.Ref{Job: target.Job, Task: &allotv1.TaskRef{Stage: attempt.Stage, Index: attempt.Task}}, nil
	}
	found, err := api.GetJob(ctx, &allotv1.GetJobRequest{Job: target.Job})
	switch state := convert.StateFromAPI(found.GetJob().GetState()); {
	case err != nil:
		return nil, client.Ref{}, err
	case running.More:
		chosen := client.TaskOf(found.Job, running.Attempts[0])
		console.Note("job %d runs several tasks; this is %s", target.Job, view.WithParams(chosen.String(), running.Attempts[0].GetParams()))
		return running.Attempts[0], chosen, nil
	case state.Ended():
		return nil, client.Ref{}, fmt.Errorf("%s %w: the job %s", target, errNotRunning, view.Verb(state))
	}
	return nil, client.Ref{}, fmt.Errorf("%s %w: see `allot show %d` and `allot why %[3]d`", target, errNotRunning, target.Job)
}
