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
		NodeSpec: n.NodeSpec, State: n.shownState(), Connected: n.state == NodeReady || len(n.strays) > 0, Ledger: n.Ledger, Note: n.shownNote(), Attempts: len(n.attempts),
		FreeCPUs: n.books.FreeCPUs(), FreeMemory: n.books.FreeMemory(),
	}
	attempts := n.attemptsByID()
	for at, device := range n.Capacity.Devices {
		state := n.device(at)
		d := DeviceStatus{Device: device, Free: n.books.FreeOf(at), Foreign: state.foreign, Holder: state.holder}
		on := func(seat place.Seat) bool { return seat.Uses(n.books, at) }
		for _, a := range attempts {
			if on(a.seat) {
				d.Jobs = append(d.Jobs, a.Job)
				d.Shares = append(d.Shares, Share{a.Job, a.stage.job.Owner.Name, a.stage.spec.Name, a.Index, min(a.seat.Request.Device(device.Name), resource.One)})
			}
		}
		d.State, d.Note = state.shown(len(d.Shares) > 0)
		for _, h := range n.holds {
			if slices.ContainsFunc(h.seats, on) {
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
		s.divide(p)
		if p.isBare() && !s.isBare() && backlogs[p.accounts[0]] == nil {
			continue
		}
		children := map[*account][]*account{}
		for _, a := range p.accounts {
			if !a.queue.draining || a.queue.jobs > 0 {
				children[a.parent] = append(children[a.parent], a)
			}
		}
		var visit func(a *account)
		visit = func(a *account) {
			statuses = append(statuses, s.queueStatus(p, a, backlogs[a]))
			for _, child := range children[a] {
				visit(child)
			}
		}
		visit(p.accounts[0])
	}
	return statuses
}

func (s *Scheduler) queueStatus(p *partition, a *account, waiting *backlog) QueueStatus {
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
		Path: a.queue.Path, Partition: p.name, Leaf: a.queue.IsLeaf(), Draining: a.queue.draining,
		Guarantee: ofPartition(a.guarantee), Limit: ofPartition(a.limit), Used: ofPartition(a.used), Borrowed: ofPartition(a.borrowed()),
		Waiting: ofPartition(waiting.load), RunningTasks: a.attempts, WaitingTasks: waiting.tasks,
	}
}

// backlog is the waiting work of one account.
type backlog struct {
	tasks int
	load  amounts
}

func (s *Scheduler) backlogs() map[*account]*backlog {
	backlogs := map[*account]*backlog{}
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
			for a := s.queueAccount(p, j.leaf); a != nil; a = a.parent {
				if backlogs[a] == nil {
					backlogs[a] = &backlog{}
				}
				backlogs[a].add(st, loadOf)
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
