package live

import (
	"math/rand/v2"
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

func TestNodeByNodeYieldsEachRunningAttemptOnceInOrder(t *testing.T) {
	random, live := rand.New(rand.NewPCG(1, 2)), NewAttempts(nil)
	nodes := []string{"n2", "n9", "n10"}
	var running [3][4]bool // by node; a slot's number is the id of its attempt and its job
	for range 500 {
		node, slot := random.IntN(3), random.IntN(4)
		record := state.AttemptRecord{ID: job.AttemptID(4*node + slot), Job: job.ID(4*node + slot), Placement: state.Placement{Node: nodes[node]}}
		running[node][slot] = random.IntN(2) == 0
		record.Outcome = job.OutcomeSucceeded
		if running[node][slot] {
			record.Outcome = job.OutcomeRunning
		}
		live.Update([]state.AttemptRecord{record})

		var yielded [3][4]bool
		var lastNode job.ID
		for attempt := range live.NodeByNode {
			node, slot := attempt.Job/4, attempt.Job%4
			if yielded[node][slot] || node < lastNode {
				t.Fatalf("attempt %d comes twice, or after those of %s", attempt.Job, nodes[lastNode])
			}
			yielded[node][slot], lastNode = true, node
		}
		if yielded != running {
			t.Fatalf("got %v, want %v", yielded, running)
		}
	}
}
