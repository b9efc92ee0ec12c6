package sched

import (
	"maps"
	"reflect"
	"slices"

	"github.com/google/go-cmp/cmp"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched/place"
)

func (h *harness) expect(ok bool, format string, args ...any) {
	if !ok {
		h.t.Helper()
		h.t.Fatalf("at %v: "+format, append([]any{h.now.Sub(epoch)}, args...)...)
	}
}

// auditReady checks a Ready against what was stored before it.
func (h *harness) auditReady(ready state.Ready) {
	started := map[taskKey]int{}
	for _, a := range ready.Attempts {
		before, known := h.store.Attempts[a.ID]
		h.expect(!known || before.Outcome == job.OutcomeRunning, "attempt %d changed after its end", a.ID)
		h.expect(!known || reflect.DeepEqual(before.Placement, a.Placement), "attempt %d moved", a.ID)
		if known {
			continue
		}
		started[taskKey{a.Job, a.Stage, 0}]++
		live := h.attempts[a.ID]
		for _, old := range h.store.Attempts {
			if old.Job == a.Job && old.Stage == a.Stage && old.Ordinal == a.Ordinal {
				h.expect(old.Number < a.Number, "attempt %d repeats the number of attempt %d", a.ID, old.ID)
				h.expect(old.Outcome != job.OutcomeSucceeded || live.stage.spec.Gang, "attempt %d repeats a task that succeeded", a.ID)
			}
		}
		h.expect(live.node.schedulable(), "attempt %d started on a node that is %s", a.ID, live.node.state)
		h.expect(live.node.MaxAttempts == 0 || len(live.node.attempts) <= live.node.MaxAttempts, "attempt %d is one too many for its node", a.ID)
		h.expect(h.mayRun(live.node, live.stage), "attempt %d started on a node that does not suit it", a.ID)
		for _, other := range live.node.attempts {
			alone := live.stage.spec.Exclusive || live.stage.spec.OnePerNode && other.stage == live.stage
			h.expect(other == live || !alone, "attempt %d shares its node with attempt %d", a.ID, other.ID)
		}
		h.auditConditions(live)
		h.auditBookedStart(live)
		for _, at := range live.placement.Devices {
			device, state := live.node.Capacity.Devices[at], live.node.device(at)
			left := newRecount(live.node).takeAttempts(live.node)[resource.Grant{Name: device.Name, Address: device.Address}]
			h.expect(!state.withdrawn() && left >= state.foreign, "attempt %d started on a device that is not to be had", a.ID)
			shares := slices.ContainsFunc(live.node.attempts, func(other *attempt) bool { return other != live && other.placement.Uses(live.node.resources, at) })
			h.expect(!state.exclusive || !shares, "attempt %d shares a device that takes one at a time", a.ID)
			share := min(live.placement.Request.Device(resource.GPU), resource.One)
			h.expect(share*resource.Amount(device.Memory) >= resource.Amount(live.role.Resources.GPUMemory)*resource.One, "attempt %d lacks GPU memory", a.ID)
		}
		for name, most := range live.quota.queue.UserLimit {
			dim := h.dimensions.of(name)
			h.expect(live.load.of(dim) == 0 || live.quota.used.of(dim) <= most, "attempt %d takes its user past user_limit", a.ID)
		}
		for above := live.quota.parent; above != nil; above = above.parent {
			for _, t := range live.load {
				h.expect(above.parent == nil || above.limit.of(t.dim) == above.parent.limit.of(t.dim) || above.used.of(t.dim) <= above.limit.of(t.dim),
					"attempt %d takes %s past its limit", a.ID, above.queue.Path)
			}
		}
	}
	for key, n := range started {
		st := h.jobs[key.job].stages[key.stage]
		alone := slices.ContainsFunc(st.roles, func(r role) bool { return r.RestartAlone })
		h.expect(!st.spec.Gang || alone || st.elastic || n == st.Counts.Total(), "%d members of job %d's gang started, not all", n, key.job)
	}
}

// auditConditions checks that nothing that a's job still waits for, by the stored records, forbids a's start.
func (h *harness) auditConditions(a *attempt) {
	j := a.stage.job
	h.expect(len(j.Awaits) == 0 && !h.now.Before(j.NotBefore), "attempt %d started before its job might", a.ID)
	for _, before := range j.followed {
		h.expect(a.stage.matched(a.Ordinal, before) || a.Number > 1, "attempt %d started before its counterpart succeeded", a.ID)
	}
}

// mayRun reports whether n is for st's user, has its labels, and will outlast its time limit.
func (h *harness) mayRun(n *node, st *stage) bool {
	user, pl := st.job.Owner, n.pool()
	return (len(n.Users) == 0 || slices.Contains(n.Users, user.Name)) && (len(st.spec.Require) == 0 || maps.Equal(st.spec.Require, n.Labels)) &&
		(n.Pool == "" || pl != nil && (pl.Submitters == nil || pl.Submitters.Admits(user))) &&
		(len(st.spec.Nodes) == 0 || slices.Contains(st.spec.Nodes, n.Name)) && !slices.Contains(st.spec.ExcludeNodes, n.Name) &&
		(!st.spec.Exclusive || n.Capacity.CPUs == st.roles[0].Resources.CPUs && resource.Whole(len(n.Capacity.Devices)) == st.roles[0].Resources.Device(resource.GPU)) &&
		(!n.Outdated || !st.job.Spec.NeedsCurrentWorker(st.spec)) && (n.RunsImages || st.spec.Image.Ref == "") &&
		(n.Until.IsZero() || st.timeLimit() == 0 || !h.now.Add(st.timeLimit()).After(n.Until))
}

// audit checks every total against a recount, and that nothing is left to do.
func (h *harness) audit() {
	h.t.Helper()
	sameSpec := cmp.Comparer(func(a, b *job.Spec) bool { return a == b })
	live, stored := h.Snapshot(), h.store.Load()
	h.auditHistory(live.Usage, stored.Usage)
	live.Usage, stored.Usage = nil, nil
	h.auditBookings()
	if !reflect.DeepEqual(live, stored) {
		h.t.Fatalf("the store differs from memory (-memory +store):\n%s", cmp.Diff(live, stored, sameSpec))
	}
	for _, n := range h.nodes {
		h.auditNode(n)
	}
	for _, p := range h.partitions {
		h.auditQuotas(p)
		h.auditTotal(p)
		h.expect(len(p.holds) <= maxHolds, "there are %d holds", len(p.holds))
	}
	for _, j := range inOrder(h.jobs) {
		for _, st := range j.stages {
			h.auditStage(st)
			for _, d := range st.demands() {
				h.auditRest(d)
			}
		}
	}
}

// recount is what is left of a node, by resource and address, counted from records alone.
type recount map[resource.Grant]resource.Amount

// places is the key of how many more attempts a node may run.
var places = resource.Grant{Name: "places"}

func newRecount(n *node) recount {
	left := recount{{Name: resource.CPUs}: n.Capacity.CPUs, {Name: resource.Memory}: resource.Amount(n.Capacity.Memory)}
	left[places] = job.MaxGangMembers
	if n.MaxAttempts > 0 {
		left[places] = resource.Amount(n.MaxAttempts)
	}
	for _, d := range n.Capacity.Devices {
		left[resource.Grant{Name: d.Name, Address: d.Address}] = resource.One
	}
	return left
}

func (left recount) take(n *node, request resource.Request, grants []resource.Grant) {
	left[places]--
	left[resource.Grant{Name: resource.CPUs}] -= request.CPUs
	left[resource.Grant{Name: resource.Memory}] -= resource.Amount(memoryOn(n, request))
	for _, g := range grants {
		if n.device(n.findDevice(g.Name, g.Address)).exclusive {
			g.Amount = resource.One
		}
		left[resource.Grant{Name: g.Name, Address: g.Address}] -= g.Amount
	}
}

// memoryOn returns what a request takes of n's memory.
func memoryOn(n *node, request resource.Request) resource.MiB {
	if len(n.Capacity.Devices) == 0 || !n.Capacity.Devices[0].Unified {
		return request.Memory
	}
	return max(request.Memory, resource.MiB(request.Device(resource.GPU).Float()*float64(n.Capacity.Memory)))
}

func (left recount) takeAttempts(n *node) recount {
	for _, a := range n.attempts {
		left.take(n, a.role.Resources, a.placement.Grants())
	}
	return left
}

func (left recount) takeWithheld(n *node) recount {
	for at, d := range n.Capacity.Devices {
		left[resource.Grant{Name: d.Name, Address: d.Address}] -= n.device(at).withheld()
	}
	return left
}

func (left recount) takeHolds(n *node) recount {
	for _, held := range n.holds {
		for _, placement := range held.placements {
			if placement.Node == n.resources {
				left.take(n, *placement.Request, placement.Grants())
			}
		}
	}
	return left
}

// slots returns how many of a role's tasks fit on n, with fractions on distinct devices if so asked.
func (left recount) slots(n *node, r role, distinct bool) int {
	request, slots := r.Resources, job.MaxGangMembers
	request.Memory = memoryOn(n, request)
	exclusive := func(address string) bool { return n.device(n.findDevice(resource.GPU, address)).exclusive }
	if request.ByGPUMemory() {
		slots = 0
		for _, d := range n.Capacity.Devices {
			if free := left[resource.Grant{Name: d.Name, Address: d.Address}]; d.Memory >= request.GPUMemory && free >= request.ShareOf(d.Memory) {
				slots++
				if !distinct && !exclusive(d.Address) {
					slots += int(free/request.ShareOf(d.Memory)) - 1
				}
			}
		}
	} else if request.GPUMemory > 0 {
		left = maps.Clone(left)
		for _, d := range n.Capacity.Devices {
			if d.Memory < request.GPUMemory {
				delete(left, resource.Grant{Name: d.Name, Address: d.Address})
			}
		}
	}
	for name, want := range request.Vector() {
		times, wholes := 0, 0
		for key, amount := range left {
			switch {
			case key.Name != name || amount < min(want, resource.One):
			case name.IsDevice() && want >= resource.One:
				wholes++
			case name.IsDevice() && (distinct || exclusive(key.Address)):
				times++
			default:
				times += int(amount / want)
			}
		}
		slots = min(slots, times+wholes/max(1, want.Wholes()))
	}
	return min(slots, max(0, int(left[places])))
}

func (h *harness) auditNode(n *node) {
	free := newRecount(n).takeAttempts(n)
	for key, amount := range free {
		// These two limits may come after the attempts, and are checked as each starts.
		late := key == places || key.Address != "" && n.device(n.findDevice(key.Name, key.Address)).exclusive
		h.expect(amount >= 0 || late, "%s %s of node %s is overcommitted", key.Name, key.Address, n.Name)
	}
	for key, amount := range newRecount(n).takeWithheld(n).takeHolds(n) {
		h.expect(amount >= 0, "holds overlap on %s %s of node %s", key.Name, key.Address, n.Name)
	}
	h.expect(free[resource.Grant{Name: resource.CPUs}] == n.resources.FreeCPUs(), "node %s miscounts its CPUs", n.Name)
	free.takeWithheld(n)
	for at, d := range n.Capacity.Devices {
		h.expect(max(0, free[resource.Grant{Name: d.Name, Address: d.Address}]) == n.resources.FreeOf(at), "node %s miscounts %s %s", n.Name, d.Name, d.Address)
	}
	h.expect(!n.cordoned() || len(n.holds) == 0, "node %s takes no work, but has a hold", n.Name)
	h.expect(n.state != state.NodeDown || len(n.attempts)+len(n.holds) == 0, "node %s is down, but has work", n.Name)
}

func (h *harness) auditQuotas(p *partition) {
	for _, above := range p.quotas {
		for _, q := range append(inOrder(above.users), above) {
			var used, reserved amounts
			for _, running := range h.attempts {
				if running.quota.under(q) {
					used.add(running.load, 1)
				}
			}
			for _, held := range q.holds {
				reserved.add(held.demand.shape.load, 1)
			}
			h.expect(maps.Equal(h.dimensions.vector(used), h.dimensions.vector(q.used)), "%s %s miscounts its use", q.queue.Path, q.user)
			h.expect(maps.Equal(h.dimensions.vector(reserved), h.dimensions.vector(q.reserved)), "%s %s miscounts its holds", q.queue.Path, q.user)
		}
	}
}

func (h *harness) auditTotal(p *partition) {
	var gpus resource.Amount
	potential := len(p.nodes)
	for _, pl := range p.pools {
		joined := len(slices.DeleteFunc(slices.Clone(p.nodes), func(n *node) bool { return n.Pool != pl.Name }))
		gpus, potential = gpus+pl.Worker.Vector()[resource.GPU]*resource.Amount(pl.MaxWorkers), potential+max(0, pl.MaxWorkers-joined)
	}
	for _, n := range p.nodes {
		for at := range n.Capacity.Devices {
			if n.Pool == "" && !n.Down && (!n.cordoned() || len(n.attempts) > 0) && !n.device(at).withdrawn() {
				gpus += resource.One
			}
		}
	}
	h.expect(gpus == p.total[resource.GPU], "the queues divide %s GPUs, not %s", p.total[resource.GPU], gpus)
	h.expect(potential == p.potential.Len(), "the ideal cluster has %d nodes, not %d", p.potential.Len(), potential)
}

func (h *harness) auditStage(st *stage) {
	h.auditGang(st)
	counts := job.Counts{Waiting: st.spec.Tasks()}
	for ordinal := range st.spec.Tasks() {
		state := st.taskState(ordinal)
		counts.Move(1, job.Waiting, state)
		h.expect((state == job.Running) == (st.running[ordinal] != nil), "task %d of job %d is %s", ordinal, st.Job, state)
	}
	h.expect(counts == st.Counts, "job %d counts %+v, but has %+v", st.Job, st.Counts, counts)
	h.expect(st.State.Ended() == (counts.Waiting+counts.Running == 0), "a stage of job %d is %s with %+v", st.Job, st.State, counts)
	most := st.spec.Sweep.AtOnce()
	h.expect(most == 0 || counts.Running <= most, "job %d runs more than its array allows", st.Job)
	if counts.Waiting > 0 {
		_, message := h.explain(st)
		h.expect(message != "", "job %d waits without a reason", st.Job)
	}
}

// auditRest checks by exhaustive search that d could not start, and that its reason is true.
func (h *harness) auditRest(d *demand) {
	sh := d.shape
	if len(sh.need.Parts) > 1 || sh.gang != nil {
		return // placing several roles is a heuristic
	}
	part := sh.need.Parts[0]
	fits := func(withHolds bool) bool {
		slots := map[string]int{"": 0} // by domain
		for _, n := range sh.partition.nodes {
			left := newRecount(n).takeAttempts(n).takeWithheld(n)
			if withHolds {
				left.takeHolds(n)
			}
			if n.schedulable() && h.mayRun(n, d.stage) && h.takeBooked(left, n, d.stage.job) {
				here := left.slots(n, *d.stage.role(max(0, d.sortKey.member)), sh.placer.Spread != place.SharedDevices)
				if d.stage.spec.OnePerNode {
					here = min(here, 1)
				}
				slots[n.Labels[d.stage.spec.Same]] += here
			}
		}
		if same := d.stage.spec.Same; same != "" {
			delete(slots, "")
			if sh.need.Beside != nil {
				return slots[sh.need.Beside[same]] >= part.Count
			}
		}
		return slices.ContainsFunc(inOrder(slots), func(n int) bool { return n >= part.Count })
	}
	reason, message := h.explainDemand(d)
	switch reason {
	case state.QueueLimit, state.Evicting:
	case state.Insufficient, state.Fragmented, state.ForeignUse, state.Booked, state.NoNodes, state.NeverFits:
		h.expect(!fits(false), "job %d fits, although it %s", d.sortKey.job, message)
	case state.HeldForOther:
		h.expect(fits(false) && !fits(true), "it is not true that job %d %s", d.sortKey.job, message)
	default:
		h.expect(!fits(true) || d.class.parkedOn != nil, "job %d fits, although it %s", d.sortKey.job, message)
	}
}
