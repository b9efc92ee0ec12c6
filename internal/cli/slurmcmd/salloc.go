package slurmcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/cli/step"
	"github.com/allot/allot/internal/compat/slurm/allocation"
	"github.com/allot/allot/internal/compat/slurm/option"
	"github.com/allot/allot/internal/protocol/taskenv"
)

// idleScript keeps the allocation of --no-shell, which no command holds, until it is cancelled.
const idleScript = "#!/bin/sh\nwhile sleep 86400; do :; done\n"

func (c *call) salloc(ctx context.Context, args []string) error {
	o, err := c.options(option.Salloc, args, nil)
	if err != nil {
		return err
	}
	c.note(o.Notes...)
	onLoss := ""
	if o.KillCommand != "" {
		onLoss, err = parseSignal(o.KillCommand)
		if err != nil {
			return fmt.Errorf("--kill-command: %w", err)
		}
	}
	argv := o.Command
	if len(argv) == 0 {
		argv, o.JobName = []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh")}, cmp.Or(o.JobName, "interactive")
	}
	spec, err := c.allocation(ctx, o, "", argv)
	if err != nil {
		return refusedAllocation(err)
	}
	if o.NoShell {
		spec.Stages[0].Slurm.Script = idleScript
	}
	signals := step.CatchSignals()
	hold, err := c.obtain(ctx, o, spec, signals)
	if err != nil {
		return err
	}
	c.inform("Granted job allocation %d", hold.ID)
	if o.NoShell {
		return nil
	}
	code, err := c.runHolding(hold, argv, o.Chdir, signals, unix.SignalNum("SIG"+onLoss))
	c.inform("Relinquishing job allocation %d", hold.ID)
	c.release(ctx, hold, code)
	return cmp.Or[error](err, exit.Code(code))
}

// runHolding runs salloc's command on this machine, with the job's variables, and returns its exit code.
// If the allocation ends first, the command gets the signal onLoss, unless that is zero.
func (c *call) runHolding(hold *step.Hold, argv []string, dir string, signals <-chan os.Signal, onLoss syscall.Signal) (code int, _ error) {
	const failed = 1
	links, err := os.MkdirTemp("", "allot-salloc-")
	if err != nil {
		return failed, err
	}
	defer os.RemoveAll(links)
	self, err := os.Executable()
	if err == nil {
		err = allocation.Link(links, self)
	}
	if err != nil {
		return failed, err
	}
	// The command itself may be srun, so this process looks it up in the new PATH too.
	if err := os.Setenv("PATH", links+string(os.PathListSeparator)+os.Getenv("PATH")); err != nil {
		return failed, err
	}
	command := exec.Command(argv[0], argv[1:]...)
	command.Dir = dir
	env := taskenv.Parse(command.Environ())
	if env.Has("SLURM_JOB_ID") { // this command runs in another job
		for _, name := range env.Names() {
			if strings.HasPrefix(name, "SLURM_") {
				env.Unset(name)
			}
		}
	}
	allocation.NameJob(env, hold.Allocation)
	command.Env, command.Stdin, command.Stdout, command.Stderr = env.Entries(), os.Stdin, os.Stdout, os.Stderr
	if err := command.Start(); err != nil {
		return failed, err
	}
	exited := make(chan error, 1)
	go func() { exited <- command.Wait() }()
	for lost := hold.Lost(); ; {
		select {
		case sig := <-signals:
			if sig != syscall.SIGINT && sig != syscall.SIGQUIT { // a terminal sends those to the command itself
				_ = command.Process.Signal(sig) // it may have gone
			}
		case <-lost:
			lost = nil
			c.inform("Job allocation %d has been revoked.", hold.ID)
			_ = command.Process.Signal(onLoss) // signal zero does nothing
		case err := <-exited:
			if _, ran := errors.AsType[*exec.ExitError](err); err != nil && !ran {
				return failed, err
			}
			if status := command.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
				return int(exit.Signalled(status.Signal())), nil
			}
			return command.ProcessState.ExitCode(), nil
		}
	}
}
