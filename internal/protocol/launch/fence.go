package launch

import (
	"slices"
	"strings"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/taskenv"
)

// Fence is a node's way to keep a task from the GPUs that it was not given. Behind it, GPUs have other
// numbers than on the node.
type Fence interface {
	// Renumber returns the addresses that some of the node's GPUs have behind the fence.
	Renumber(addresses []string) []string
	// Show is as Worker.ShowGPUs.
	Show(env *taskenv.Env, addresses []string)
}

// shareFence has a gang's member fenced together with its neighbours on the node, since NCCL and CUDA's
// IPC fail between processes that cannot open each other's cards. In an elastic gang each has its own,
// since a neighbour's card may pass to somebody else while the member runs.
func (a *assembly) shareFence() {
	t := a.task
	if t.stage.Elastic() {
		a.env.Set(taskenv.OwnFence, "1")
	}
	if own, _ := a.env.Lookup(taskenv.OwnFence); own != "" {
		return
	}
	for rank, member := range t.Members {
		if rank == t.attempt.Ordinal || member.Node != t.Members[t.attempt.Ordinal].Node {
			continue
		}
		for _, address := range addresses(member.Devices, resource.GPU) {
			if !slices.Contains(a.launch.PeerGpus, address) {
				a.launch.PeerGpus = append(a.launch.PeerGpus, address)
			}
		}
	}
}

// showGPUs names the GPUs that a task sees in the way that this node's driver needs, and by the numbers
// that they have where the task runs.
func (a *assembly) showGPUs() {
	fence, gpus := a.worker.Fence, a.gpus()
	if len(gpus) > 0 {
		a.env.Set(taskenv.NodeGPUs, strings.Join(gpus, ","))
	}
	if fence == nil {
		a.env.Unset(taskenv.OwnFence)
		a.worker.ShowGPUs(a.env, gpus)
		return
	}
	fence.Show(a.env, gpus)
	if len(gpus) == 0 {
		return
	}
	a.env.Set(DeviceVariable(resource.GPU), strings.Join(fence.Renumber(gpus), ","))
	if own, _ := a.env.Lookup(taskenv.OwnFence); own != "" && a.launch.Rendezvous != nil {
		// NCCL then takes each member for a host, and does not try to open its neighbours' cards.
		node, _ := a.env.Lookup("ALLOT_NODE")
		a.propose("NCCL_HOSTID", node+"/"+strings.Join(gpus, ","))
	}
}
