package sched

import (
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

// An order to stop resumes a paused attempt for its grace, beside a replacement that the store may have forgotten.
func TestAPausedAttemptIsNotStoppedDuringARollCall(t *testing.T) {
	h := newHarness(t, DefaultConfig())
	a, b := gpuNode("a", 4, 1), gpuNode("b", 4, 0)
	h.rejoin(a)
	h.rejoin(b)
	spec := gpuJob("", 1, resource.One)
	spec.Stages[0].OnDisconnect = job.PauseOnDisconnect
	id := must(h.submit("u1", spec))
	h.step()
	h.rollBack()

	orders := 0
	h.observe = func(ready state.Ready) { orders += len(ready.Orders) }
	expect.OK(t, h.Join(a, Report{Incarnation: "again", Attempts: []job.AttemptID{1}, LeaseEnded: true}))
	expect.OK(t, h.Cancel(id, false))
	h.step()
	expect.Equal(t, "orders while b is absent", 0, orders)
	h.rejoin(b)
	h.step()
	expect.Equal(t, "orders once it has answered", 1, orders)
}
