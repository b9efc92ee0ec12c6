package device

import (
	"context"
	"sync"
	"time"

	"github.com/allot/allot/internal/base/pace"
)

// patrol runs rounds of one check, one at a time.
type patrol struct {
	// round returns the pause before the next, or zero if there is to be none unasked.
	round func(context.Context) time.Duration
	asked pace.Signal
	// troubled is for round alone to use.
	troubled bool

	mu   sync.Mutex
	next chan struct{} // closed at the end of the next round to begin
}

func newPatrol(round func(context.Context) time.Duration) *patrol {
	return &patrol{round: round, asked: pace.NewSignal(), next: make(chan struct{})}
}

// ask returns a channel that is closed once a round has been made that began after the call.
func (p *patrol) ask() <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.asked.Raise()
	return p.next
}

// run makes its first round when it is asked to.
func (p *patrol) run(ctx context.Context) {
	var due <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.asked:
		case <-due:
		}
		p.mu.Lock()
		done := p.next
		p.next = make(chan struct{})
		p.mu.Unlock()
		due = nil
		if ctx.Err() == nil {
			if pause := p.round(ctx); pause > 0 {
				due = time.After(pause)
			}
		}
		close(done)
	}
}
