package sched

import (
	"fmt"
	"strconv"

	"pgregory.net/rapid"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

func (w *world) tamper(t *rapid.T) {
	node, address := "n"+strconv.Itoa(rapid.IntRange(0, 2).Draw(t, "node")), strconv.Itoa(rapid.IntRange(0, 3).Draw(t, "gpu"))
	observe := func(c DeviceCondition) {
		c.Name, c.Address = resource.GPU, address
		w.Observe(node, Conditions{Devices: []DeviceCondition{c}})
	}
	switch oneOf(t, "how", "fault", "foreign", "well", "drain", "resume", "retire", "exclusive", "unfit") {
	case "fault":
		observe(DeviceCondition{Fault: "lost"})
	case "foreign":
		observe(DeviceCondition{Foreign: oneOf(t, "amount", resource.One/5, resource.One), Exclusive: sometimes(t, "exclusive")})
	case "retire":
		observe(DeviceCondition{Drain: "it needs a reset"})
	case "exclusive":
		observe(DeviceCondition{Exclusive: true})
	case "unfit":
		w.Observe(node, Conditions{Unfit: "its disk is full"})
	case "well":
		w.Observe(node, Conditions{})
	case "drain":
		_ = w.DrainDevice(node, resource.GPU, address, rapid.Bool().Draw(t, "evict"), "")
	case "resume":
		_ = w.ResumeDevice(node, resource.GPU, address)
	}
}

func (w *world) borrow(t *rapid.T) {
	switch oneOf(t, "how", "supply", "supply", "stall", "return") {
	case "supply":
		w.supplyAll()
	case "stall":
		w.SetSupply("p", state.Supply{Stalled: true})
	case "return":
		w.returnAll()
	}
}

// supplyAll joins the workers that are wanted, and reports whether there were any.
func (w *world) supplyAll() bool {
	pl := findPool(w.pools, "p")
	if pl == nil {
		return false
	}
	w.SetSupply(pl.Name, state.Supply{})
	w.step()
	wanted := 0
	for _, size := range w.PlanPool(pl.Name).Sets {
		wanted += size
	}
	w.audit()
	w.expect(wanted <= pl.room(), "%d workers are wanted where %d may come", wanted, pl.room())
	w.SetSupply(pl.Name, state.Supply{Coming: wanted})
	again := w.PlanPool(pl.Name)
	w.expect(len(again.Sets) == 0 && again.Unwanted == 0, "with the %d that were wanted on their way, the wish is %+v", wanted, again)
	w.SetSupply(pl.Name, state.Supply{})
	for range wanted {
		w.borrowed++
		spec := state.NodeSpec{Name: fmt.Sprint("p", w.borrowed), Capacity: pl.Worker, Pool: pl.Name}
		if pl.Lifetime > 0 {
			spec.Until = w.now.Add(pl.Lifetime)
		}
		w.rejoin(spec)
	}
	return wanted > 0
}

// returnAll returns the idle workers, and those whose pool is gone.
func (w *world) returnAll() {
	w.step()
	for _, idle := range w.PlanPool("p").Idle {
		w.Remove(idle.Name)
	}
	for _, n := range inOrder(w.nodes) {
		if n.Pool != "" && n.pool() == nil {
			w.Remove(n.Name)
		}
	}
}

// dryRun expects a submission to be refused, or to begin, as its dry run said.
func (w *world) dryRun(t *rapid.T) {
	spec := &job.Spec{Queue: drawLeaf(t, w.cfg), Stages: []job.Stage{drawStage(t, "first")}}
	spec.Stages[0].Immediate = false
	result, dryErr := w.DryRun(Submission{Owner: queue.User{Name: "u1"}, Spec: spec})
	ready := w.step()
	w.expect(len(ready.Jobs)+len(ready.Stages)+len(ready.Attempts) == 0, "a dry run changed something: %+v", ready)
	id, err := w.submit("u1", spec)
	w.expect(fmt.Sprint(dryErr) == fmt.Sprint(err), "the dry run gave %v, and the submission %v", dryErr, err)
	w.step()
	if err == nil && result.Stages[0].Starting > 0 {
		w.expect(w.jobs[id].running > 0, "job %d has not begun, against its dry run", id)
	}
}
