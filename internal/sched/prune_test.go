package sched

import (
	"fmt"
	"testing"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

// askForNewNames submits and cancels jobs that each name a new partition, device and user.
func askForNewNames(h *harness, jobs int) {
	for i := range jobs {
		stage := job.NewStage("main")
		stage.Partition, stage.WaitForNodes = fmt.Sprint("p", i), i%2 == 0 // the others are refused
		stage.Resources = stage.Resources.WithDevice(resource.Name(fmt.Sprint("d", i)), resource.One)
		id, err := h.submit(fmt.Sprint("u", i), &job.Spec{Stages: []job.Stage{stage}})
		h.Schedule()
		if err == nil {
			h.expect(h.Cancel(id, false) == nil, "job %d cannot be cancelled", id)
		}
		h.store.Save(new(h.Ready()))
	}
	h.step()
}

func TestAnIdleCoreIsBackAtItsEmptySize(t *testing.T) {
	h := newHarness(t, DefaultConfig())
	h.rejoin(gpuNode("a", 4, 2))
	h.step()
	size := func() string {
		p := h.partitions[0]
		return fmt.Sprint(len(h.partitions), h.dimensions, len(h.namedUsers), len(p.cards), len(p.resourceClasses), len(p.quotas[len(p.quotas)-1].users))
	}
	empty := size()

	passing := withCards(gpuNode("b", 4, 2), 16<<10)
	passing.Users = []string{"u1"}
	h.rejoin(passing)
	askForNewNames(h, 50)
	h.Remove("b")
	h.step()
	if got := size(); got != empty {
		t.Errorf("its size is %s, and was %s when it was new", got, empty)
	}
}

func TestABusyCoreKeepsOnlySoManyNames(t *testing.T) {
	h := newHarness(t, DefaultConfig())
	h.rejoin(gpuNode("a", 4, 2))
	busy := must(h.submit("u1", gpuJob("", 3, resource.One)))
	h.step()

	askForNewNames(h, 2000)
	if names := len(h.partitions) + len(h.dimensions); names > 2*pruneSlack {
		t.Errorf("it keeps %d partitions and devices for one live job", names)
	}
	if counts := h.jobs[busy].counts(); counts != (job.Counts{Running: 2, Waiting: 1}) {
		t.Errorf("the live job now has %+v", counts)
	}
}
