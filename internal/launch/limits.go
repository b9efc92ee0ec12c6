package launch

import (
	"slices"
	"strings"

	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/resource"
	"github.com/allot/allot/internal/share"
	"github.com/allot/allot/internal/wire"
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

// fitToRequest adapts what a task inherits, before its stage's own env is laid over it.
func fitToRequest(env *environment, role job.Role, grants []resource.Grant) {
	part := gpuShare(grants)
	for _, name := range share.Variables {
		if value, set := env.get(name); set && (env.ofTask || 0 < part && part < resource.One && !share.Fits(name, value, part)) {
			env.unset(name)
		}
	}
	if _, set := env.get(threadsVariable); role.Resources.NamesCPUs() && (!set || env.ofTask) {
		processes := 1
		if slices.ContainsFunc(role.Command, mentionsTorchrun) { // it starts one for each GPU, and all inherit this
			processes = max(1, len(addresses(grants, resource.GPU)))
		}
		env.set(threadsVariable, itoa(max(1, role.Resources.CPUs.Wholes()/processes)))
	}
}

func mentionsTorchrun(arg string) bool {
	return strings.Contains(arg, "torch") && torchrunPattern().MatchString(arg)
}
