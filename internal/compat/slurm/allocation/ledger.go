package allocation

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

// Why a step cannot begin. They are in Slurm's words, which people search for.
//
//nolint:staticcheck // Slurm's messages begin with a capital
var (
	ErrBusy  = errors.New("Requested nodes are busy")
	errCPUs  = errors.New("More processors requested than permitted")
	errGPUs  = errors.New("Invalid generic resource (gres) specification")
	errNodes = errors.New("Requested node configuration is not available")
)

// Ledger numbers the steps of one allocation, and shares its CPUs and GPUs among them.
//
// As in Slurm, a step takes all CPUs of its nodes unless it is exact, and all their GPUs unless it names
// a number. No two steps have the same CPU or GPU, unless one of them overlaps. CPUs are only counted:
// no task is bound to one.
type Ledger struct {
	allocation *allotv1.Allocation
	free       []stock // by position
	taken      map[int32][]stock
	next       int32
}

// stock is an amount of one node's resources.
type stock struct {
	cpus int32
	gpus []resource.Amount // of each of the allocation's
}

// NewLedger returns the ledger of an allocation that has had no step.
func NewLedger(a *allotv1.Allocation) *Ledger {
	return &Ledger{allocation: a, free: wholeStock(a), taken: map[int32][]stock{}}
}

func wholeStock(a *allotv1.Allocation) []stock {
	whole := make([]stock, len(a.Nodes))
	for i, node := range a.Nodes {
		whole[i] = stock{node.Cpus, slices.Repeat([]resource.Amount{resource.Amount(node.GpuShare)}, len(node.Gpus))}
	}
	return whole
}

// Begin starts a step. It returns ErrBusy if the step must wait for others to end.
func (l *Ledger) Begin(request *allotv1.StepRequest) (*allotv1.Step, error) {
	nodes, _, err := plan(l.allocation, request, wholeStock(l.allocation))
	if err != nil {
		return nil, err
	}
	if !request.Overlap {
		var taken []stock
		nodes, taken, err = plan(l.allocation, request, l.free)
		if err != nil {
			return nil, ErrBusy
		}
		l.taken[l.next] = taken
		l.add(taken, -1)
	}
	l.next++
	return &allotv1.Step{Id: l.next - 1, Allocation: l.allocation, Nodes: nodes}, nil
}

// End frees what a step has.
func (l *Ledger) End(step int32) {
	l.add(l.taken[step], 1)
	delete(l.taken, step)
}

func (l *Ledger) add(amounts []stock, sign int32) {
	for i, amount := range amounts {
		l.free[i].cpus += sign * amount.cpus
		for gpu, share := range amount.gpus {
			l.free[i].gpus[gpu] += resource.Amount(sign) * share
		}
	}
}

// planner lays one step out on the resources that are free.
type planner struct {
	*allotv1.StepRequest

	allocation *allotv1.Allocation
	free       []stock
	nodes      int // how many it is to have
}

// plan returns a step's nodes, and what it would take of each of the allocation's.
func plan(a *allotv1.Allocation, request *allotv1.StepRequest, free []stock) (_ []*allotv1.StepNode, taken []stock, _ error) {
	p := &planner{StepRequest: request, allocation: a, free: free}
	if min(p.Nodes, p.Tasks, p.TasksPerNode, p.CpusPerTask, p.Relative) < 0 || min(p.GetGpus(), p.GetGpusPerNode(), p.GetGpusPerTask()) < 0 {
		return nil, nil, errors.New("a step's numbers cannot be negative")
	}
	needed, others, err := p.candidates()
	if err != nil {
		return nil, nil, err
	}
	p.nodes = int(cmp.Or(p.Nodes, int32(len(needed)), min(int32(len(others)), cmp.Or(p.Tasks, int32(len(others))))))
	if p.nodes == 0 || p.nodes < len(needed) || p.nodes > len(needed)+len(others) {
		return nil, nil, fmt.Errorf("%w: the step asks for %d nodes, and may have %d of the job's", errNodes, max(p.nodes, 1), len(needed)+len(others))
	}
	rooms := make([]int, len(free))
	for _, position := range slices.Concat(needed, others) {
		rooms[position] = p.room(position)
	}
	slices.SortStableFunc(others, func(a, b int) int { return rooms[b] - rooms[a] })
	chosen := slices.Sorted(slices.Values(slices.Concat(needed, others)[:p.nodes]))

	nodes, err := p.layOut(chosen, rooms)
	if err != nil {
		return nil, nil, err
	}
	taken = make([]stock, len(free))
	for i, node := range nodes {
		var fits bool
		taken[node.Position], node.Gpus, fits = p.take(int(node.Position), i, len(node.Ranks))
		if !fits {
			return nil, nil, errGPUs
		}
		node.Cpus = taken[node.Position].cpus
	}
	return nodes, taken, nil
}

// candidates returns the positions of the nodes that the step must have, and of those that it may.
func (p *planner) candidates() (needed, others []int, _ error) {
	isAmong := func(names []string) func(*allotv1.AllocatedNode) bool {
		return func(node *allotv1.AllocatedNode) bool {
			return slices.Contains(names, node.Name) || p.allocation.ByHost && slices.Contains(names, node.Host)
		}
	}
	for _, name := range p.Include {
		if !slices.ContainsFunc(p.allocation.Nodes, isAmong([]string{name})) {
			return nil, nil, fmt.Errorf("%w: %s is not among the job's nodes, %s", errNodes, name, NodeList(p.allocation))
		}
	}
	for position, node := range p.allocation.Nodes {
		switch {
		case isAmong(p.Include)(node):
			needed = append(needed, position)
		case !isAmong(p.Exclude)(node) && position >= int(p.Relative):
			others = append(others, position)
		}
	}
	return needed, others, nil
}

// room returns how many of the step's tasks a node could take.
func (p *planner) room(position int) int {
	room := int(min(cmp.Or(p.TasksPerNode, job.MaxTasksPerNode), job.MaxTasksPerNode))
	switch free := p.free[position].cpus; {
	case free == 0, !p.Exact && free < p.allocation.Nodes[position].Cpus:
		return 0
	case !p.Overcommit:
		room = min(room, int(free/max(p.CpusPerTask, 1)))
	}
	for ; room > 0; room-- {
		if _, _, fits := p.take(position, p.nodes-1, room); fits {
			break
		}
	}
	return room
}

// layOut spreads the tasks evenly over nodes, as far as they have room, and gives them their ranks.
func (p *planner) layOut(chosen, rooms []int) ([]*allotv1.StepNode, error) {
	total := cmp.Or(int(p.Tasks), p.nodes*int(max(p.TasksPerNode, 1)))
	nodes := make([]*allotv1.StepNode, len(chosen))
	for i, position := range chosen {
		nodes[i] = &allotv1.StepNode{Position: int32(position)}
	}
	rank := 0
	for round := 0; rank < total && round < job.MaxTasksPerNode; round++ {
		for _, node := range nodes {
			if rank < total && round < rooms[node.Position] {
				node.Ranks, rank = append(node.Ranks, int32(rank)), rank+1
			}
		}
	}
	if rank < total || slices.ContainsFunc(nodes, func(node *allotv1.StepNode) bool { return len(node.Ranks) == 0 }) {
		return nil, p.shortage(chosen, total)
	}
	if !p.Cyclic {
		rank = 0
		for _, node := range nodes {
			for i := range node.Ranks {
				node.Ranks[i], rank = int32(rank), rank+1
			}
		}
	}
	return nodes, nil
}

// shortage says why tasks do not fit on nodes.
func (p *planner) shortage(chosen []int, tasks int) error {
	if tasks < len(chosen) {
		return fmt.Errorf("%w: %d tasks cannot be on %d nodes", errNodes, tasks, len(chosen))
	}
	cpus, gpus := 0, resource.Amount(0)
	for _, position := range chosen {
		node := p.allocation.Nodes[position]
		cpus, gpus = cpus+int(node.Cpus), gpus+resource.Amount(node.GpuShare)*resource.Amount(len(node.Gpus))
	}
	for _, position := range chosen {
		if _, _, fits := p.take(position, p.nodes-1, tasks/len(chosen)); !fits {
			return fmt.Errorf("%w: the step asks for more GPUs than the %v that the job has on its nodes", errGPUs, gpus)
		}
	}
	return fmt.Errorf("%w: the step has %d tasks of %d CPUs each, and the job has %d CPUs on its nodes", errCPUs, tasks, max(p.CpusPerTask, 1), cpus)
}

// take returns what some tasks need on the step's nodeID-th node, with their GPUs, task by task if they
// ask so. It reports whether those GPUs are free.
func (p *planner) take(position, nodeID, tasks int) (taken stock, gpus []int32, fits bool) {
	node, free := p.allocation.Nodes[position], p.free[position]
	taken = stock{node.Cpus, make([]resource.Amount, len(free.gpus))}
	if p.Exact {
		taken.cpus = int32(min(tasks*int(max(p.CpusPerTask, 1)), int(free.cpus)))
	}
	amount, times := resource.Amount(len(node.Gpus))*resource.One, 1
	switch {
	case p.GpusPerTask != nil:
		amount, times = resource.Amount(*p.GpusPerTask), tasks
	case p.GpusPerNode != nil:
		amount = resource.Amount(*p.GpusPerNode)
	case p.Gpus != nil:
		amount = resource.Amount(*p.Gpus)
		if amount >= resource.One {
			amount = resource.Amount((amount.Wholes()+p.nodes-1-nodeID)/p.nodes) * resource.One
		}
	}
	// A whole GPU is all that the allocation has of one.
	count, share := amount.Wholes(), resource.Amount(node.GpuShare)
	if 0 < amount && amount < resource.One {
		count, share = 1, amount
	}
	for range times {
		wanted := len(gpus) + count
		for at := 0; at < len(free.gpus) && len(gpus) < wanted; at++ {
			if free.gpus[at]-taken.gpus[at] >= share {
				taken.gpus[at] += share
				gpus = append(gpus, int32(at))
			}
		}
		if len(gpus) < wanted {
			return taken, nil, false
		}
	}
	return taken, gpus, true
}
