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

// OwnError is how `run` and `wait` tell allot's errors from a task's.
const OwnError = 125

// Code is an error that ends allot with that code, and with no more words.
type Code int

func (c Code) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// Signalled returns the code that a shell gives a process ended by sig.
func Signalled(sig os.Signal) Code { return Code(128 + sig.(syscall.Signal)) }

func BrokenStdout(err error) error {
	if errors.Is(err, syscall.EPIPE) {
		return Signalled(syscall.SIGPIPE)
	}
	return err
}

// CatchSignals returns the signals by which a user or a terminal ends a
// command. From now on a write to a closed pipe is an error, not the end.
func CatchSignals() chan os.Signal {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	return signals
}

// UntilSignal returns a context that ends some time after a signal, and a
// function that stops listening. That returns the signal's exit code if one
// came, and leaves the signal to be received again.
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
