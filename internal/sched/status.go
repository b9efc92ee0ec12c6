package sched

import (
	"maps"
	"slices"
	"strings"

	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/place"
	"github.com/allot/allot/internal/resource"
)

// NodeStatus is a node and its use.
type NodeStatus struct {
	NodeSpec
	State      NodeState
	Connected  bool
	Ledger     string // see Report
	Note       string // why it takes no work, and what is stuck there
	Attempts   int
	FreeCPUs   resource.Amount
	FreeMemory resource.MiB
	Devices    []DeviceStatus // parallel to Capacity.Devices
}

// DeviceStatus is a device and its use.
type DeviceStatus struct {
	resource.Device
	State   DeviceState
	Note    string          // why it is faulty or drained
	Free    resource.Amount // held or not
	Foreign resource.Amount // in use outside this cluster
	Holder  string          // by whom
	HeldFor []job.ID
	Jobs    []job.ID // with attempts on it
	Shares  []Share  // the oldest first
}

// Share is one attempt's part of a device.
type Share struct {
	Job    job.ID
	Owner  string
	Stage  string
	Task   int // its index
	Amount resource.Amount
}

// Nodes lists the nodes in the order of joining.
func (s *Scheduler) Nodes() []NodeStatus {
	statuses := make([]NodeStatus, 0, len(s.nodes))
	for _, n := range slices.SortedFunc(maps.Values(s.nodes), compareSeq) {
		statuses = append(statuses, n.status())
	}
	return statuses
}

// Node returns one node's status.
func (s *Scheduler) Node(name string) (NodeStatus, error) {
	n, err := s.knownNode(name)
	if err != nil {
		return NodeStatus{}, err
	}
	return n.status(), nil
}

func (n *node) status() NodeStatus {
	status := NodeStatus{
		NodeSpec: n.NodeSpec, State: n.shownState(), Connected: n.state == NodeReady || len(n.orphans) > 0, Ledger: n.Ledger, Note: n.shownNote(), Attempts: len(n.attempts),
		FreeCPUs: n.resources.FreeCPUs(), FreeMemory: n.resources.FreeMemory(),
	}
	attempts := n.attemptsByID()
	for at, device := range n.Capacity.Devices {
		state := n.device(at)
		d := DeviceStatus{Device: device, Free: n.resources.FreeOf(at), Foreign: state.foreign, Holder: state.holder}
		on := func(placement place.Seat) bool { return placement.Uses(n.resources, at) }
		for _, a := range attempts {
			if on(a.placement) {
				d.Jobs = append(d.Jobs, a.Job)
				d.Shares = append(d.Shares, Share{a.Job, a.stage.job.Owner.Name, a.stage.spec.Name, a.Index, min(a.placement.Request.Device(device.Name), resource.One)})
			}
		}
		d.State, d.Note = state.shown(len(d.Shares) > 0)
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

// QueueStatus is one queue's part of one partition.
type QueueStatus struct {
	Path         string
	Partition    string
	Leaf         bool
	Draining     bool // removed from the tree, and kept until its jobs end
	Guarantee    resource.Vector
	Limit        resource.Vector
	Used         resource.Vector
	Borrowed     resource.Vector // the part of Used beyond Guarantee
	Waiting      resource.Vector // what its waiting tasks ask for
	RunningTasks int
	WaitingTasks int
}

// Queues lists each partition's queues, each parent before its children.
func (s *Scheduler) Queues() (statuses []QueueStatus) {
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

func (s *Scheduler) queueStatus(p *partition, q *quota, waiting *backlog) QueueStatus {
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
	return QueueStatus{
		Path: q.queue.Path, Partition: p.name, Leaf: q.queue.IsLeaf(), Draining: q.queue.draining,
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
	for rank := range st.Counts.Total() {
		if st.taskState(rank) == job.Waiting {
			b.load.addAtMost(loadOf(st.role(rank)), 1)
		}
	}
}
