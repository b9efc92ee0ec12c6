package device

import (
	"runtime"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/worker/cgroup"
)

// hostSize returns the CPUs and memory within this process's affinity and cgroups.
func hostSize() (cpus resource.Amount, memory resource.MiB, err error) {
	cpus = resource.Whole(runtime.NumCPU())
	memory, err = hostMemory()
	ceiling := cgroup.OwnCeiling()
	if ceiling.CPUs > 0 {
		// With less than one CPU no ordinary task would fit, though any can run.
		cpus = min(cpus, max(ceiling.CPUs, resource.One))
	}
	if ceiling.Memory > 0 {
		memory = min(memory, ceiling.Memory)
	}
	return cpus, memory, err
}
