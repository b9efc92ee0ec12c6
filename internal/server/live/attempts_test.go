package live

import (
	"testing"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/wire"
)

func TestUseSoFarIsItsOwnNodesToGive(t *testing.T) {
	live := NewAttempts(nil)
	live.Update([]state.AttemptRecord{{ID: 1, Outcome: job.OutcomeRunning, Placement: state.Placement{Node: "own"}}})
	live.SetUse("own", []*wire.UseSoFar{{Attempt: 1, Use: &allotv1.Use{PeakMemoryMib: 5}}, {Attempt: 2}})
	live.SetUse("other", []*wire.UseSoFar{{Attempt: 1, Use: &allotv1.Use{PeakMemoryMib: 9}}})
	if got := live.WithUse(&allotv1.Attempt{Id: 1}).Use; got.GetPeakMemoryMib() != 5 {
		t.Errorf("got %v", got)
	}
}
