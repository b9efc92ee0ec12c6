package worker

import "time"

// renewalsPerLease is high enough that a few renewals can be late before the session is given up.
const renewalsPerLease = 8

// Lease tracks, within one session, for how long the server will still count on this worker. Like
// [Reconciler] it is pure. Its times are readings of a clock that never jumps and that runs on during a
// suspend.
//
// The server counts from when it last heard the worker. The worker counts from when it sent a renewal
// that the server answered, so the worker's lease always ends first. A renewal's number is the time at
// which it was sent, and answered <= sent always holds.
type Lease struct {
	length   time.Duration
	sent     time.Duration // when the latest renewal was sent
	answered time.Duration // when the latest renewal that the server has answered was sent
	heard    time.Duration // when that answer arrived
}

// NewLease returns the lease of a session whose join was sent at joinSent, and confirmed at now.
func NewLease(length, joinSent, now time.Duration) *Lease {
	return &Lease{length: length, sent: joinSent, answered: joinSent, heard: now}
}

// Interval is the time between renewals.
func (l *Lease) Interval() time.Duration { return max(l.length/renewalsPerLease, time.Millisecond) }

// Renew returns the number of a renewal that is about to be sent.
func (l *Lease) Renew(now time.Duration) int64 {
	l.sent = now
	return int64(now)
}

// Confirm takes in the renewal number that a message from the server echoes, and reports whether End
// has moved.
func (l *Lease) Confirm(renewed int64, now time.Duration) bool {
	sent := time.Duration(renewed)
	if sent <= l.answered || sent > l.sent {
		return false
	}
	l.answered, l.heard = sent, now
	return true
}

// End returns when the lease ends. From then on, supervisors let no attempt run that could overlap its
// replacement.
func (l *Lease) End() time.Duration { return l.answered + l.length }

// Quiet reports whether the server has been silent for so long that the session should be given up,
// while the lease still leaves time for a new one.
func (l *Lease) Quiet(now time.Duration) bool { return now-l.heard >= l.length/2 }
