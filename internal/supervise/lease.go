package supervise

import (
	"errors"
	"time"

	"github.com/allot/allot/internal/wire"
)

// leaseCheck is how often the clock is read, since timers stand still in a suspend.
const leaseCheck = 250 * time.Millisecond

var errLeaseEnded = errors.New("its node lost touch with the server for a lease, and on_disconnect is stop")

// lease is the node's, as the worker last reported it.
type lease struct {
	end   time.Duration // by Uptime
	alarm *time.Timer   // fires when enforce is due
}

func (l *lease) left() time.Duration { return l.end - Uptime() }

// enforce ends an attempt that must not outlast the lease, if that has ended. The
// attempt may be nil.
func (l *lease) enforce(a *attempt) {
	if a == nil || !a.leased {
		return
	}
	left := l.left()
	if left <= 0 {
		a.stop(wire.Ending_ENDING_ABANDONED, errLeaseEnded.Error())
		a.killer.hurry(a.grace + left)
		a.alarm.Reset(0)
		left = leaseCheck
	}
	l.alarm.Reset(min(left, leaseCheck))
}
