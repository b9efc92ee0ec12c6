package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// catchSignals returns the signals by which a user or a terminal ends a
// command. From now on a write to a closed pipe is an error, not the end.
func catchSignals() chan os.Signal {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	return signals
}

// untilSignal returns a context that ends some time after a signal, and a
// function that stops listening. That returns the signal's exit code if one
// came, and leaves the signal to be received again.
func untilSignal(ctx context.Context, signals chan os.Signal, delay time.Duration) (context.Context, func() error) {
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
		return signalled(sig)
	}
}
