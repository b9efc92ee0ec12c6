package launch

import (
	"slices"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/taskenv"
)

const threadsVariable = "OMP_NUM_THREADS"

// The variables that a worker sets only for a task that has a fraction of a GPU.
var (
	frameworkLimits = []string{taskenv.JAXFraction, taskenv.JAXOldFraction, taskenv.JAXPreallocate, taskenv.TFGrowth}
	shareLimits     = append(frameworkLimits, taskenv.MPSMemory, taskenv.MPSThreads)
)

// fitsShare reports whether an inherited value of one of shareLimits keeps a task within its share.
func fitsShare(name, value string, share resource.Amount) bool {
	fraction, err := resource.ParseAmount(value)
	return (name == taskenv.JAXFraction || name == taskenv.JAXOldFraction) && err == nil && fraction <= share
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
	for _, name := range shareLimits {
		if value, _ := a.env.Lookup(name); t.nested || 0 < part && part < resource.One && !fitsShare(name, value, part) {
			a.env.Unset(name)
		}
	}
	if t.stage.Slurm == nil && t.role.Resources.NamesCPUs() && (t.nested || !a.env.Has(threadsVariable)) {
		processes := 1
		if slices.ContainsFunc(t.role.Command, mentionsTorchrun) { // torchrun starts a process for each GPU, and all inherit this
			processes = max(1, len(addresses(t.attempt.Devices, resource.GPU)))
		}
		a.env.Set(threadsVariable, itoa(max(1, t.role.Resources.CPUs.Wholes()/processes)))
	}
}

// limitGPU has the worker keep the task within its share of a GPU. A job may unset the
// frameworks' variables for that, but not the limits of MPS.
func (a *assembly) limitGPU() {
	declined := slices.DeleteFunc(slices.Clone(frameworkLimits), func(name string) bool { return !a.jobUnsets(name) })
	a.worker.LimitGPU(a.env, a.gpus())
	a.env.Unset(declined...)
}
