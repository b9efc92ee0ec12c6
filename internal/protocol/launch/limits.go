package launch

import (
	"slices"
	"strings"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/gpushare"
)

const threadsVariable = "OMP_NUM_THREADS"

func limitsToWire(request resource.Request, grants []resource.Grant) *wire.Limits {
	return &wire.Limits{Cpus: int64(request.CPUs), MemoryMib: int64(request.Memory), GpuShare: int64(gpuShare(grants))}
}

func gpuShare(grants []resource.Grant) resource.Amount {
	if i := slices.IndexFunc(grants, func(g resource.Grant) bool { return g.Name == resource.GPU }); i >= 0 {
		return grants[i].Amount
	}
	return 0
}

// fitToRequest adapts the settings that a task has inherited to its CPUs and its share of a GPU.
func (a *assembly) fitToRequest() {
	t := a.task
	part := gpuShare(t.attempt.Devices)
	for _, name := range gpushare.Variables {
		if value, _ := a.env.Lookup(name); t.nested || 0 < part && part < resource.One && !gpushare.Fits(name, value, part) {
			a.env.Unset(name)
		}
	}
	if t.role.Resources.NamesCPUs() && (t.nested || !a.env.Has(threadsVariable)) {
		processes := 1
		if slices.ContainsFunc(t.role.Command, mentionsTorchrun) { // it starts one for each GPU, and all inherit this
			processes = max(1, len(addresses(t.attempt.Devices, resource.GPU)))
		}
		a.env.Set(threadsVariable, itoa(max(1, t.role.Resources.CPUs.Wholes()/processes)))
	}
}

// holdToShare works out what a share comes to on this node's card, and how it is held.
func (a *assembly) holdToShare() {
	// A job may decline the frameworks' settings. MPS's limits are not its to drop.
	declined := slices.DeleteFunc(slices.Clone(gpushare.Variables), func(name string) bool {
		return !a.jobUnsets(name) || strings.HasPrefix(name, "CUDA_MPS_")
	})
	gpushare.Settle(a.launch, a.env, a.gpus(), a.worker.Devices, a.worker.MPS)
	a.env.Unset(declined...)
}
