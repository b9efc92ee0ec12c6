// Package exit has the ways in which a command ends: exit codes, which travel as errors, and the
// signals that stop it.
package exit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// OwnError is the exit code for an error of allot's own, in commands such as `run` and `wait` that
// otherwise exit with a task's code.
const OwnError = 125

// Code is an error that makes allot exit with that code, without printing a message.
type Code int

func (c Code) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// Signalled returns the code that a shell gives a process ended by sig.
func Signalled(sig os.Signal) Code { return Code(128 + sig.(syscall.Signal)) }

// BrokenStdout returns what to exit with after a write to stdout has failed: SIGPIPE's code for a
// closed pipe, and otherwise err.
func BrokenStdout(err error) error {
	if errors.Is(err, syscall.EPIPE) {
		return Signalled(syscall.SIGPIPE)
	}
	return err
}

// CatchSignals returns a channel of the signals by which a user or a terminal ends a command. From then
// on, a write to a closed pipe returns an error and does not kill the process.
func CatchSignals() chan os.Signal {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // nohup has it ignored
		signal.Notify(signals, syscall.SIGHUP)
	}
	return signals
}

// UntilSignal returns a context that ends delay after a signal is received, and a function that stops
// listening. If a signal came, that function returns its exit code and puts it back in the channel for
// the next receiver. signals may be nil.
func UntilSignal(ctx context.Context, signals chan os.Signal, delay time.Duration) (context.Context, func() error) {
	ctx, stop := context.WithCancel(ctx)
	caught := make(chan os.Signal, 1)
	go func() {
		defer close(caught)
		select {
		case sig := <-signals:
			caught <- sig
			time.AfterFunc(delay, stop)
		case <-ctx.Done():
		}
	}()
	return ctx, func() error {
		stop()
		sig, ok := <-caught
		if !ok {
			return nil
		}
		select {
		case signals <- sig:
		default:
		}
		return Signalled(sig)
	}
}

// UntilStopped returns a context that SIGINT or SIGTERM ends. A second such signal ends the process.
func UntilStopped(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
