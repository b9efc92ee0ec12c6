package live

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/convert"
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

func TestAJobsHoldingFollowsItsAttempts(t *testing.T) {
	const attempts = 24
	random, live := rand.New(rand.NewPCG(1, 2)), NewAttempts(nil)
	jobOf := func(id job.AttemptID) job.ID { return job.ID(id % 2) }
	nodeOf := func(id job.AttemptID) string { return fmt.Sprint("n", id%5) }
	idleFor := map[job.AttemptID]time.Duration{} // of those that run
	for range 2000 {
		id := job.AttemptID(random.IntN(attempts))
		record := state.AttemptRecord{ID: id, Job: jobOf(id), Outcome: job.OutcomeRunning}
		record.Node, record.Devices = nodeOf(id), []resource.Grant{{Name: resource.GPU, Amount: resource.One / 4}}
		switch idle, running := idleFor[id]; random.IntN(3) {
		case 0:
			idleFor[id] = idle
			live.Update([]state.AttemptRecord{record})
		case 1:
			delete(idleFor, id)
			record.Outcome = job.OutcomeSucceeded
			live.Update([]state.AttemptRecord{record})
		default:
			idle = time.Duration(random.IntN(3)) * time.Minute
			live.SetUse(record.Node, []*wire.UseSoFar{{Attempt: int64(id), Use: convert.UseToAPI(job.Use{GPUIdleFor: idle})}})
			if running {
				idleFor[id] = idle
			}
		}

		var want Holding
		for other, idle := range idleFor {
			if jobOf(other) != record.Job {
				continue
			}
			want.GPUs, want.Nodes = want.GPUs+resource.One/4, append(want.Nodes, nodeOf(other))
			if idle > 0 {
				want.IdleGPUs, want.IdleFor = want.IdleGPUs+resource.One/4, max(want.IdleFor, idle)
			}
		}
		got := live.Holding(record.Job)
		slices.Sort(got.Nodes)
		slices.Sort(want.Nodes)
		want.Nodes = slices.Compact(want.Nodes)
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	}
}
