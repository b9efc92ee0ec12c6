// Package pace makes a goroutine wait: for a time, between tries, or for a signal from another goroutine.
package pace

import (
	"context"
	"time"
)

// Sleep waits for a time, and reports false if ctx ended first.
func Sleep(ctx context.Context, length time.Duration) bool {
	select {
	case <-time.After(length):
		return true
	case <-ctx.Done():
		return false
	}
}

// Signal is a flag that can be waited for, and that receiving clears.
type Signal chan struct{}

// NewSignal returns a signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise sets the flag without waiting. Raises that nobody has received yet count as one.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Take clears the flag, and reports whether it was raised.
func (s Signal) Take() bool {
	select {
	case <-s:
		return true
	default:
		return false
	}
}
