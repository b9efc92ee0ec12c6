package server

import (
	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/server/leader"
)

// The use of a running attempt bypasses the loop and the store. Its worker says it
// again in each session.

// measured ignores attempts that are not running on the node.
func (l *liveAttempts) measured(node string, uses []*wire.UseSoFar) {
	for _, report := range uses {
		if attempt := l.get(job.AttemptID(report.Attempt)); attempt != nil && attempt.node == node {
			attempt.use.Store(new(leader.UseFromWire(report.Use)))
		}
	}
}

// withUse gives a running attempt its use so far.
func (l *liveAttempts) withUse(message *allotv1.Attempt) *allotv1.Attempt {
	if attempt := l.get(job.AttemptID(message.Id)); attempt != nil && message.Use == nil {
		if use := attempt.use.Load(); use != nil {
			message.Use = convert.UseToAPI(*use)
		}
	}
	return message
}
