package worker

import "time"

// renewalsPerLease leaves room for a few to be late before a session counts as quiet.
const renewalsPerLease = 8

// Lease is a worker's reckoning, in one session, of how long the server still counts
// on it. Like [Reconciler] it is pure. Its times are readings of a clock that never
// jumps and that counts suspend.
//
// The server counts from when it last heard the worker, and the worker from when it
// sent something that the server answered, so the worker's lease always ends first.
// A renewal's number is the time of its sending.
type Lease struct {
	length   time.Duration
	sent     time.Duration // the latest renewal
	answered time.Duration // the latest renewal that came back
	heard    time.Duration // when it did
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

// Confirm takes in a message's echo, and reports whether End has moved.
func (l *Lease) Confirm(renewed int64, now time.Duration) bool {
	sent := time.Duration(renewed)
	if sent <= l.answered || sent > l.sent {
		return false
	}
	l.answered, l.heard = sent, now
	return true
}

// End is for the supervisors. From then on they let no attempt run that could overlap
// its replacement.
func (l *Lease) End() time.Duration { return l.answered + l.length }

// Quiet reports whether to give the session up, while there is still time for another.
func (l *Lease) Quiet(now time.Duration) bool { return now-l.heard >= l.length/2 }
