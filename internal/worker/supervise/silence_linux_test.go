package supervise

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/internal/protocol/wire"
)

// The worker keeps a result back while it stores the attempt's files, and the server must not take that time
// for a stall.
func TestSilenceIsWithdrawnBeforeTheResult(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	order := r.script("until [ -e gate ]; do sleep 0.05; done")
	order.Launch.StallTimeout = durationpb.New(time.Millisecond)
	r.start(order)
	last := r.until(func(s *wire.Status) bool { return s.SilentFor != nil })
	r.write("gate", "", 0o600)
	r.until(func(s *wire.Status) bool {
		if s.Use != nil {
			last = s
		}
		return len(s.Ended) > 0
	})
	if last.SilentFor != nil {
		t.Errorf("its last report was %v", last)
	}
}
