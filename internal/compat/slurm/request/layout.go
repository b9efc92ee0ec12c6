package request

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/compat/slurm/option"
	"github.com/allot/allot/internal/compat/slurm/site"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

// layOut takes the fewest nodes on which the job could ever run, and spreads it evenly over them. If no
// number will do, it takes the least that was asked for, and leaves it to the server to name the shortfall.
func (b *builder) layOut() error {
	if b.GPUsPerSocket.Amount > 0 && b.SocketsPerNode == 0 {
		return errors.New("--gpus-per-socket needs --sockets-per-node")
	}
	if (b.CPUsPerGPU > 0 || b.Memory.Per == option.PerGPU) && !b.asksForGPUs() && !b.Exclusive {
		return errors.New("--cpus-per-gpu and --mem-per-gpu need a number of GPUs")
	}
	least, most, err := b.nodeRange()
	if err != nil {
		return err
	}
	chosen := least
	for nodes := least; nodes <= most; nodes++ {
		if largest := b.requestOn(0, nodes); b.count(func(n *allotv1.Node) bool { return b.fits(n, largest) }) >= nodes {
			chosen = nodes
			break
		}
	}
	requests := make([]resource.Request, chosen)
	for i := range requests {
		requests[i] = b.requestOn(i, chosen)
		if b.Memory.Per != "" && b.Memory.Size == 0 {
			requests[i].Memory = b.wholeMemory(requests[0])
		}
	}
	if b.TasksPerGPU > 0 || b.tasks(chosen) != chosen*max(b.TasksPerNode, 1) {
		b.stage.Slurm.Tasks = b.tasks(chosen)
	}
	b.assign(requests)
	return nil
}

func (b *builder) nodeRange() (least, most int, err error) {
	least = max(b.Nodes, 1)
	most = cmp.Or(b.MaxNodes, b.count(func(*allotv1.Node) bool { return true }))
	if b.Nodes == 0 {
		least = max(least, len(b.Include))
	}
	if b.Tasks > 0 && b.Tasks < least {
		b.note("can't run %d processes on %d nodes, setting nnodes to %[1]d", b.Tasks, least)
		least = b.Tasks
	}
	if perNode := cmp.Or(b.TasksPerNode, job.MaxTasksPerNode); b.Tasks > 0 {
		least, most = max(least, (b.Tasks+perNode-1)/perNode), min(most, b.Tasks)
	} else if b.GPUs.Amount == 0 {
		most = least // all else is counted by the node, so more nodes would only ask for more
	}
	total, each := b.GPUs.Amount, b.gpusPerNode()
	if total > 0 && each > 0 {
		least = max(least, int((total+each-1)/each))
	}
	if total >= resource.One {
		most = min(most, total.Wholes())
	} else if total > 0 {
		most = least
	}
	switch {
	case b.MaxNodes > 0 && least > b.MaxNodes:
		return 0, 0, fmt.Errorf("the job's tasks or GPUs take %d nodes, and --nodes allows %d", least, b.MaxNodes)
	case total >= resource.One && least > total.Wholes():
		return 0, 0, fmt.Errorf("--gpus=%s is less than one for each of %d nodes", total, least)
	case len(b.Include) > 0 && least > len(b.Include):
		return 0, 0, fmt.Errorf("--nodelist: not supported: a list of fewer than the job's %d nodes; name them all", least)
	case least > job.MaxGangMembers:
		return 0, 0, fmt.Errorf("%d nodes are more than the limit of 10,000", least)
	}
	return least, min(most, job.MaxGangMembers), nil
}

func (b *builder) asksForGPUs() bool {
	return b.GPUs.Amount+b.GPUsPerTask.Amount+b.gpusPerNode() > 0 || b.TasksPerGPU > 0
}

func (b *builder) gpusPerNode() resource.Amount {
	var gres resource.Amount
	for _, g := range b.Gres {
		if g.Name == resource.GPU {
			gres += g.Amount
		}
	}
	return max(gres, b.GPUsPerNode.Amount, times(b.GPUsPerSocket.Amount, b.SocketsPerNode))
}

// tasks returns how many tasks the job has on so many nodes.
func (b *builder) tasks(nodes int) int {
	gpus := cmp.Or(b.GPUs.Amount, times(b.gpusPerNode(), nodes))
	switch {
	case b.Tasks > 0:
		return b.Tasks
	case b.TasksPerNode > 0:
		return nodes * b.TasksPerNode
	case b.TasksPerGPU > 0 && gpus > 0:
		return roundUp(gpus).Wholes() * b.TasksPerGPU
	case b.GPUsPerTask.Amount > 0 && b.GPUs.Amount > 0:
		return max(nodes, int(gpus/b.GPUsPerTask.Amount))
	}
	return nodes
}

// requestOn returns what the job needs of the node at a position. The first needs the most.
func (b *builder) requestOn(position, nodes int) resource.Request {
	share := func(total int) int { return (total + nodes - 1 - position) / nodes }
	tasks := share(b.tasks(nodes))

	gpus := max(b.gpusPerNode(), times(b.GPUsPerTask.Amount, tasks))
	switch total := b.GPUs.Amount; {
	case total >= resource.One:
		gpus = max(gpus, resource.Whole(share(total.Wholes())))
	case total > 0:
		gpus = max(gpus, total/resource.Amount(nodes))
	case gpus == 0 && b.TasksPerGPU > 0:
		gpus = resource.Whole((tasks + b.TasksPerGPU - 1) / b.TasksPerGPU)
	}
	if gpus > resource.One {
		gpus = roundUp(gpus)
	}

	if b.Overcommit {
		tasks = 1
	}
	cpus := max(tasks*max(b.CPUsPerTask, 1), roundUp(times(gpus, b.CPUsPerGPU)).Wholes(), b.MinCPUs)
	request := resource.Request{CPUs: times(resource.One, cpus), Memory: b.Memory.Size}.WithDevice(resource.GPU, gpus)
	switch b.Memory.Per {
	case option.PerCPU:
		request.Memory = resource.MiB(min(float64(b.Memory.Size)*float64(cpus), float64(resource.MaxMiB)))
	case option.PerGPU:
		request.Memory = resource.MiB(min(float64(b.Memory.Size)*gpus.Float(), float64(resource.MaxMiB)))
	default:
	}
	for _, g := range b.Gres {
		if g.Name != resource.GPU {
			request = request.WithDevice(g.Name, g.Amount)
		}
	}
	return request
}

// times multiplies without overflow. A result at the bound is more than any node has.
func times(amount resource.Amount, n int) resource.Amount {
	if n > 0 && amount > resource.MaxAmount/resource.Amount(n) {
		return resource.MaxAmount
	}
	return amount * resource.Amount(n)
}

func roundUp(amount resource.Amount) resource.Amount {
	return resource.Whole((amount + resource.One - 1).Wholes())
}

// fits reports whether a node could give what is requested, if it were idle.
func (b *builder) fits(n *allotv1.Node, request resource.Request) bool {
	return n.GetCpus() >= request.CPUs.Float() && n.GetMemoryMib() >= int64(request.Memory) &&
		site.CountGPUs(n, b.stage.GPUModels) >= roundUp(request.Device(resource.GPU)).Wholes()
}

// wholeMemory returns all the memory of the smallest node that would do, which is what --mem=0 asks for.
func (b *builder) wholeMemory(request resource.Request) resource.MiB {
	request.Memory = 0
	var sizes []resource.MiB
	for _, n := range b.candidates {
		if b.fits(n, request) {
			sizes = append(sizes, resource.MiB(n.GetMemoryMib()))
		}
	}
	if len(sizes) == 0 {
		return 0
	}
	return slices.Min(sizes)
}
