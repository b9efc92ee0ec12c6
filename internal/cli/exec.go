package cli

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/protocol/convert"
)

func newExecCommand() *cobra.Command {
	var how interaction
	cmd := &cobra.Command{
		Use:   "exec [-i] [-t] JOB[.TASK] [[--] COMMAND [ARG...]]",
		Short: "Run a command or a shell beside a running task",
		Long: `Run a command, or else a shell, with a running task's user, environment, directory,
devices and limits, and exit with its code. It ends with the task, or when this
command does. At a terminal it gets a terminal, unless -i or --tty=false is given.`,
		Example: `  allot exec last -- nvidia-smi
  allot exec 12.3
  allot exec -i 12 -- tar x < patch.tar`,
		Args:                  takesJobs(1 << 20),
		Annotations:           map[string]string{passesExitCode: ""},
		DisableFlagsInUseLine: true,
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	how.bind(flags)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := flags.Parse(args[1:]); err != nil { // flags may follow the job too
			return usageError(cmd, err)
		}
		if help, _ := flags.GetBool("help"); help {
			return cmd.Help()
		}
		if !flags.Changed("tty") && !flags.Changed("stdin") {
			how.terminal = atTerminal()
		}
		how.stdin = how.wanted() || flags.NArg() == 0
		return execute(cmd.Context(), args[0], flags.Args(), how)
	}
	return cmd
}

func execute(ctx context.Context, name string, args []string, how interaction) error {
	api, target, err := dialRef(ctx, name)
	if err != nil {
		return err
	}
	console := newConsole()
	attempt, _, err := chooseAttempt(ctx, api, console, target)
	if err != nil {
		return err
	}
	command := &allotv1.Command{Args: args}
	if how.terminal {
		command.Terminal, command.Term = terminalSize(), terminalType()
	}
	stream := client.NewStream(target.job, &allotv1.Opening{Attempt: attempt.GetId(), Command: command})
	signals, results := catchSignals(), make(chan error, 1)
	end := func(err error) {
		if errors.Is(err, errEscaped) {
			err = signalled(syscall.SIGHUP)
		}
		select {
		case results <- err:
		default:
		}
	}
	api.OnOutage = noteOutages(console)
	r := newRemote(api, console, how, end)
	if !how.stdin {
		stream.Finish(0)
		defer warnOfUnreadInput(console, "add -i for that")()
	}
	r.start(ctx, stream)
	go func() { end(printStream(console, stream)) }()
	select {
	case err = <-results:
	case sig := <-signals:
		err = signalled(sig)
	}
	r.close()
	return err
}

// printStream returns the command's exit code, once all its output is printed.
func printStream(console *console, from *client.Stream) error {
	for {
		piece, err := from.Read()
		switch {
		case err != nil:
			return err
		case piece.EOF && piece.ExitCode != 0:
			return exitCode(piece.ExitCode)
		case piece.EOF:
			return nil
		case piece.Stderr:
			console.write(stderr, piece.Data)
		default:
			console.write(stdout, piece.Data)
		}
		if err := console.flush(); err != nil {
			return brokenStdout(err)
		}
	}
}

// errNotRunning is wrapped by chooseAttempt's error if nothing runs.
var errNotRunning = errors.New("is not running")

// chooseAttempt returns the running attempt of a task, or that of a job's which
// started first, and the task's name.
func chooseAttempt(ctx context.Context, api *client.Client, console *console, target ref) (*allotv1.Attempt, ref, error) {
	running, err := api.ListAttempts(ctx, &allotv1.ListAttemptsRequest{
		Job: target.job, Task: target.task, Outcomes: []allotv1.Outcome{allotv1.Outcome_OUTCOME_RUNNING}, Limit: 1,
	})
	if err != nil {
		return nil, ref{}, err
	}
	if len(running.Attempts) > 0 && !running.More {
		attempt := running.Attempts[0]
		return attempt, ref{target.job, &allotv1.TaskRef{Stage: attempt.Stage, Index: attempt.Task}}, nil
	}
	found, err := api.GetJob(ctx, &allotv1.GetJobRequest{Job: target.job})
	switch state := convert.StateFromAPI(found.GetJob().GetState()); {
	case err != nil:
		return nil, ref{}, err
	case running.More:
		chosen := taskOf(found.Job, running.Attempts[0])
		console.note("job %d runs several tasks; this is %s", target.job, chosen)
		return running.Attempts[0], chosen, nil
	case state.Ended():
		return nil, ref{}, fmt.Errorf("%s %w: the job %s", target, errNotRunning, verb(state))
	}
	return nil, ref{}, fmt.Errorf("%s %w: see `allot show %d` and `allot why %[3]d`", target, errNotRunning, target.job)
}
