package sched

import (
	"fmt"
	"testing"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

func TestNoNumberOfWorkersTakenBackFailsATask(t *testing.T) {
	for _, result := range []Result{stopped(), {Ending: Abandoned}} {
		cfg := DefaultConfig()
		cfg.Pools = []state.Pool{{Name: "k", Worker: gpuNode("", 1, 1).Capacity, MaxWorkers: 1}}
		h := newHarness(t, cfg)
		id := must(h.submit("u1", gpuJob("", 1, resource.One)))
		for i := range 2 * maxAbandoned {
			worker := gpuNode(fmt.Sprint("k", i), 1, 1)
			worker.Pool = "k"
			h.rejoin(worker)
			started := h.step().Attempts
			h.expect(len(started) == 1, "on worker %d, %d attempts start", i, len(started))
			h.expect(h.Drain(worker.Name, false, "") == nil, "the worker cannot be drained")
			h.Finish(worker.Name, started[0].ID, result)
			h.Remove(worker.Name)
			h.step()
		}
		h.expect(h.store.Job(id).State == job.Waiting, "the job is %s", h.store.Job(id).State)
	}
}

func TestAnAttemptOverItsLimitFailsWhateverItExitsWith(t *testing.T) {
	h := newHarness(t, DefaultConfig())
	h.rejoin(gpuNode("n", 1, 1))
	must(h.submit("u1", gpuJob("", 1, resource.One)))
	h.Finish("n", h.step().Attempts[0].ID, Result{Ending: OverLimit, ExitCode: new(0), Note: "too much"})
	ended := h.step().Attempts[0]
	h.expect(ended.Outcome == job.OutcomeFailed && ended.Note == "too much", "it ended as %s: %s", ended.Outcome, ended.Note)
}
