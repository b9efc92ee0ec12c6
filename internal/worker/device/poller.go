package device

import (
	"context"
	"sync"
	"time"

	"github.com/allot/allot/internal/base/pace"
)

// poller runs rounds of one check, one at a time.
type poller struct {
	// round returns the pause before the next round, or zero if that should wait to be asked for.
	round func(context.Context) time.Duration
	asked pace.Signal
	// troubled is set while the check fails. Only round uses it.
	troubled bool

	mu   sync.Mutex
	next chan struct{} // closed at the end of the next round to begin
}

func newPoller(round func(context.Context) time.Duration) *poller {
	return &poller{round: round, asked: pace.NewSignal(), next: make(chan struct{})}
}

// ask returns a channel that is closed once a round has been made that began after the call.
func (p *poller) ask() <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.asked.Raise()
	return p.next
}

// run makes rounds until ctx ends. The first waits to be asked for.
func (p *poller) run(ctx context.Context) {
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
