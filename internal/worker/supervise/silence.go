package supervise

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/internal/protocol/wire"
)

// silence follows how long an attempt has neither printed nor reported. The core decides whether that is a
// stall, since a gang stalls only as a whole. Its times are those of runTime, so a pause does not count.
type silence struct {
	timeout time.Duration // zero if nobody asks
	signs   signs         // at the last sample
	since   time.Duration // when they last changed
	length  time.Duration // as of the last sample; zero until it has reached the timeout
}

// signs change whenever an attempt prints or reports.
type signs struct {
	piped, filed int64 // bytes that it has printed to its pipes, and the size of its output file
	reported     time.Time
}

// listen looks for signs of life. It reports whether the attempt has fallen silent or spoken again.
func (a *attempt) listen() (changed bool) {
	s := &a.silence
	if s.timeout == 0 || a.images.starting {
		return false
	}
	now, age := signs{piped: a.output.taken.Load(), reported: a.reports.lastReported()}, a.runTime()
	if a.output.file != nil {
		if info, err := a.output.file.Stat(); err == nil {
			now.filed = info.Size()
		}
	}
	if heldUp := a.output.waiting.Load() > 0; heldUp || now != s.signs || a.killer != nil {
		s.signs, s.since = now, age
	}
	wasSilent := s.length > 0
	s.length = 0
	if age-s.since >= s.timeout {
		s.length = age - s.since
	}
	return wasSilent != (s.length > 0)
}

// toWire returns how long the attempt has been silent, or nil if that is less than its timeout.
func (s *silence) toWire() *durationpb.Duration {
	if s.length == 0 {
		return nil
	}
	return durationpb.New(s.length)
}

// endSilence withdraws the report that an attempt which has now ended is silent. Its result may be long in
// coming, since its files are stored first.
func (s *supervisor) endSilence() {
	if a := s.attempt; a.silence.length > 0 {
		s.tell(&wire.Status{Running: a.id, Use: a.useSoFar()})
	}
}
