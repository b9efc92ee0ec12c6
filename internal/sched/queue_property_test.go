package sched

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/sched/place"
)

func TestEvictionIsJustifiedAndSparesWhatItCan(t *testing.T) {
	plans := 0
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		cfg := w.cfg
		cfg.HoldAfter = NoHolds
		for _, q := range cfg.Queues.Queues {
			q.RebalanceAfter = 0 // it has a test of its own
		}
		w.Reconfigure(cfg)
		for range 12 {
			stage := job.NewStage("main")
			stage.Resources, stage.Sweep.Count = drawRequest(t), rapid.IntRange(1, 4).Draw(t, "tasks")
			stage.Gang = sometimes(t, "gang")
			spec := &job.Spec{Queue: drawLeaf(t, cfg), Priority: new(oneOf[int32](t, "priority", 0, 1, 2)), Stages: []job.Stage{stage}}
			_, _ = w.submit("u1", spec) // what is refused evicts nothing
			if ready := w.step(); len(ready.Holds) == 1 && !ready.Holds[0].Deleted {
				plans++
				w.checkPlan(w.jobs[ready.Holds[0].Job].stages[0].demand)
			}
			w.checkEvictionsStop()
		}
	})
	if plans == 0 {
		t.Error("no workload led to an eviction")
	}
}

// checkPlan judges the one nomination of d, against a recount of nodes and queues.
func (w *world) checkPlan(d *demand) {
	var victims [][]*attempt
	for _, a := range inOrder(w.attempts) {
		if !a.stopping() {
			continue
		}
		if i := slices.IndexFunc(victims, func(v []*attempt) bool { return v[0].stage == a.stage && a.stage.spec.Gang }); i >= 0 {
			victims[i] = append(victims[i], a)
		} else {
			victims = append(victims, []*attempt{a})
		}
	}
	w.expect(w.fitsWithout(d, slices.Concat(victims...)), "job %d does not fit after its evictions", d.sortKey.job)
	for i, victim := range victims {
		a := victim[0]
		w.expect(!a.stage.spec.Gang || len(victim) == len(a.stage.running), "job %d's gang is evicted in part", a.Job)
		w.expect(!w.fitsWithout(d, slices.Concat(slices.Concat(victims[:i], victims[i+1:])...)), "attempt %d could have been spared", a.ID)
		if leaf := d.quota.parent; leaf == a.quota.parent {
			w.expect(leaf.queue.PreemptByPriority && a.stage.job.Priority < d.sortKey.priority, "attempt %d has no lower priority", a.ID)
			continue
		}
		mine, theirs := diverge(d.quota.parent, a.quota.parent)
		entitled := false
		for above := d.quota.parent; above != mine.parent; above = above.parent {
			left := slices.Clone(above.used)
			for _, gone := range slices.Concat(victims...) {
				if gone.quota.under(above) {
					left.add(gone.load, -1)
				}
			}
			entitled = entitled || d.shape.load.guaranteeTerms().within(above.guarantee, left)
		}
		w.expect(entitled, "job %d evicts in order to borrow", d.sortKey.job)
		w.expect(slices.Max(theirs.borrowed()) > 0, "attempt %d is evicted from a queue that borrows nothing", a.ID)
	}
}

// fitsWithout reports whether d would fit the nodes and its limits with those attempts gone.
func (w *world) fitsWithout(d *demand, gone []*attempt) bool {
	part, slots := d.shape.need.Parts[0], 0
	for _, n := range w.nodes {
		left := newRecount(n)
		for _, a := range n.attempts {
			if !slices.Contains(gone, a) {
				left.take(n, a.role.Resources, a.Devices)
			}
		}
		if w.mayRun(n, d.stage) {
			slots += left.slots(n, *d.stage.role(0), d.shape.placer.Spread != place.SharedDevices)
		}
	}
	adjust := func(sign int) {
		for _, a := range gone {
			a.addToQuotas(sign)
		}
		for above := d.quota; above != nil; above = above.parent {
			d.holds[0].reserve(above, sign)
		}
	}
	adjust(-1)
	defer adjust(+1)
	_, limited := w.limitBeside(d, false, func(h *hold) bool { return h != d.holds[0] })
	// Beside another queue's victims, its own may go so that it fits its guarantee.
	others := slices.ContainsFunc(gone, func(a *attempt) bool { return a.quota.parent != d.quota.parent })
	return slots >= part.Count && !limited && (!others || d.guaranteeDepth() > 0)
}

func TestSharesSettleToTheWeights(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		shares := map[string]float64{}
		var drawLevel func(prefix string, share float64) []queue.Spec
		drawLevel = func(prefix string, share float64) (specs []queue.Spec) {
			weights, sum := rapid.SliceOfN(rapid.IntRange(1, 5), 2, 3).Draw(t, "weights"), 0
			for _, weight := range weights {
				sum += weight
			}
			for i, weight := range weights {
				spec := queue.Spec{Name: fmt.Sprint(prefix, i), Capacity: mustVector(t, fmt.Sprint(weight, "w"))}
				if part := share * float64(weight) / float64(sum); len(prefix) == 1 && sometimes(t, "parent") {
					spec.Children = drawLevel(spec.Name+"q", part)
				} else {
					shares[spec.Name] = part
				}
				specs = append(specs, spec)
			}
			return specs
		}
		// The idle queue's guarantee is spare, and goes by the weights too.
		idle := queue.Spec{Name: "idle", Capacity: mustVector(t, oneOf(t, "idle", "0", "5w"))}
		h := newHarness(t, configWith(t, append(drawLevel("q", 1), idle)...))
		const gpus, size = 8, resource.One / 4
		h.rejoin(gpuNode("n", 1000, gpus))
		for _, q := range h.cfg.Queues.Queues {
			if shares[q.Name] > 0 {
				must(h.submit("u1", gpuJob(q.Name, 80, size)))
				h.step() // the first takes everything
			}
		}
		for range 40 {
			for _, a := range inOrder(h.attempts) {
				if a.stopping() {
					h.Finish(a.Node, a.ID, stopped())
				}
			}
			h.step()
			oldest := h.store.running()[0]
			h.Finish(oldest.Node, oldest.ID, exited(0))
			h.pass(time.Second)
			h.step()
		}
		for _, q := range h.Queues() {
			want := shares[h.cfg.Queues.Lookup(q.Path).Name] * gpus * float64(resource.One/size)
			if got := float64(q.RunningTasks); q.Leaf && (got < want-2 || got > want+2) {
				t.Fatalf("%s runs %v tasks, where its weight gives it %.1f", q.Path, got, want)
			}
		}
	})
}
