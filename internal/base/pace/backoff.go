package pace

import (
	"context"
	"time"
)

// Backoff gives the pauses between tries: First, then twice the pause before, but never more than Max.
type Backoff struct {
	First, Max time.Duration
	given      int // how many pauses Next has returned since the last Reset
}

// Delay returns the pause that follows n earlier ones, for a caller that counts its own tries.
func (b Backoff) Delay(n int) time.Duration {
	if b.First > b.Max>>n {
		return b.Max
	}
	return b.First << n
}

// Next returns the pause that is due, and doubles the one after it.
func (b *Backoff) Next() time.Duration {
	b.given++
	return b.Delay(b.given - 1)
}

// Wait sleeps for the next pause, and reports false if ctx ended first.
func (b *Backoff) Wait(ctx context.Context) bool { return Sleep(ctx, b.Next()) }

// Reset makes First the next pause again.
func (b *Backoff) Reset() { b.given = 0 }
