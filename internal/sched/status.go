package sched

import (
	"maps"
	"slices"
	"strings"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched/place"
)

// Nodes lists the nodes in the order of joining.
func (s *Scheduler) Nodes() []state.NodeStatus {
	statuses := make([]state.NodeStatus, 0, len(s.nodes))
	for _, n := range slices.SortedFunc(maps.Values(s.nodes), compareSeq) {
		statuses = append(statuses, n.status())
	}
	return statuses
}

// Node returns one node's status.
func (s *Scheduler) Node(name string) (state.NodeStatus, error) {
	n, err := s.knownNode(name)
	if err != nil {
		return state.NodeStatus{}, err
	}
	return n.status(), nil
}

func (n *node) status() state.NodeStatus {
	status := state.NodeStatus{
		NodeSpec: n.NodeSpec, State: n.shownState(), Connected: n.state == state.NodeReady || len(n.orphans) > 0, Incarnation: n.Incarnation, Note: n.shownNote(), Attempts: len(n.attempts),
		FreeCPUs: n.resources.FreeCPUs(), FreeMemory: n.resources.FreeMemory(),
	}
	attempts := n.attemptsByID()
	for at, device := range n.Capacity.Devices {
		health := n.device(at)
		d := state.DeviceStatus{Device: device, Free: n.resources.FreeOf(at), Foreign: health.foreign, Holder: health.holder}
		on := func(placement place.Placement) bool { return placement.Uses(n.resources, at) }
		for _, a := range attempts {
			if on(a.placement) {
				d.Jobs = append(d.Jobs, a.Job)
				amount := min(a.placement.Request.Device(device.Name), resource.One)
				d.Shares = append(d.Shares, state.Share{Job: a.Job, Owner: a.stage.job.Owner.Name, Stage: a.stage.spec.Name, Task: a.Index, Amount: amount})
			}
		}
		d.State, d.Note = health.shown(len(d.Shares) > 0)
		for _, h := range n.holds {
			if slices.ContainsFunc(h.placements, on) {
				d.HeldFor = append(d.HeldFor, h.Job)
			}
		}
		d.Jobs, d.HeldFor = distinct(d.Jobs), distinct(d.HeldFor)
		status.Devices = append(status.Devices, d)
	}
	return status
}

// Queues lists each partition's queues, each parent before its children.
func (s *Scheduler) Queues() (statuses []state.QueueStatus) {
	backlogs := s.backlogs()
	if len(s.partitions) == 0 {
		s.partition("")
	}
	byName := slices.SortedFunc(slices.Values(s.partitions), func(a, b *partition) int { return strings.Compare(a.name, b.name) })
	for _, p := range byName {
		s.computeShares(p)
		if p.isEmpty() && !s.isEmpty() && backlogs[p.quotas[0]] == nil {
			continue
		}
		children := map[*quota][]*quota{}
		for _, q := range p.quotas {
			if !q.queue.draining || q.queue.jobs > 0 {
				children[q.parent] = append(children[q.parent], q)
			}
		}
		var visit func(q *quota)
		visit = func(q *quota) {
			statuses = append(statuses, s.queueStatus(p, q, backlogs[q]))
			for _, child := range children[q] {
				visit(child)
			}
		}
		visit(p.quotas[0])
	}
	return statuses
}

func (s *Scheduler) queueStatus(p *partition, q *quota, waiting *backlog) state.QueueStatus {
	if waiting == nil {
		waiting = &backlog{}
	}
	ofPartition := func(share amounts) resource.Vector {
		v := s.dimensions.vector(share)
		for name := range p.total {
			v[name] += 0
		}
		return v
	}
	return state.QueueStatus{
		Path: q.queue.Path, Partition: p.name, Leaf: q.queue.IsLeaf(), Draining: q.queue.draining, Stopped: q.queue.Stopped,
		Guarantee: ofPartition(q.guarantee), Limit: ofPartition(q.limit), Used: ofPartition(q.used), Borrowed: ofPartition(q.borrowed()),
		Waiting: ofPartition(waiting.load), RunningTasks: q.attempts, WaitingTasks: waiting.tasks,
	}
}

// backlog is the waiting work of one quota.
type backlog struct {
	tasks int
	load  amounts
}

func (s *Scheduler) backlogs() map[*quota]*backlog {
	backlogs := map[*quota]*backlog{}
	for _, j := range inOrder(s.jobs) {
		for _, st := range j.stages {
			if st.Counts.Waiting == 0 {
				continue
			}
			p := s.partition(partitionOf(st.spec, j.leaf.Queue))
			loadOf := func(r *role) load {
				if !r.Resources.ByGPUMemory() {
					return r.load
				}
				return s.dimensions.ofRequest(p.part(r.Role, place.Constraints{GPUModels: st.spec.GPUModels}).Request)
			}
			for q := s.queueQuota(p, j.leaf); q != nil; q = q.parent {
				if backlogs[q] == nil {
					backlogs[q] = &backlog{}
				}
				backlogs[q].add(st, loadOf)
			}
		}
	}
	return backlogs
}

func (b *backlog) add(st *stage, loadOf func(*role) load) {
	b.tasks += st.Counts.Waiting
	if len(st.roles) == 1 {
		b.load.addAtMost(loadOf(&st.roles[0]), st.Counts.Waiting)
		return
	}
	for rank := range st.spec.Tasks() {
		if st.taskState(rank) == job.Waiting {
			b.load.addAtMost(loadOf(st.role(rank)), 1)
		}
	}
}
