// Package gpushare keeps a task within its share of a GPU. It sets the variables that frameworks and
// NVIDIA's MPS read as they start, and watches the task's GPU memory.
package gpushare

import (
	"slices"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/protocol/wire"
)

// contextMemory is kept out of JAX's pool, for what CUDA itself takes in each process.
const contextMemory resource.MiB = 512

// sharedSlice matches the model of a MIG slice whose memory is other slices' too.
var sharedSlice = lazy.Regexp(` MIG \dc\.`)

// Settle completes a launch with what only its node knows: how much memory its share comes to on its
// card, and how that is enforced. It sets the variables for that, unless the task has its own. visible
// has the addresses of the GPUs that the task sees.
func Settle(launch *wire.Launch, env *taskenv.Env, visible []string, offered []resource.Device, route Route) {
	limits := launch.GetLimits()
	first := slices.IndexFunc(launch.Devices, func(d *wire.Device) bool { return d.Name == string(resource.GPU) })
	share := resource.Amount(limits.GetGpuShare())
	if first < 0 || share == 0 {
		return
	}
	card := find(offered, launch.Devices[first])
	// Round to the nearest MiB, since a third is stored as a little less.
	allowed := (card.Memory*resource.MiB(share) + resource.MiB(resource.One/2)) / resource.MiB(resource.One)
	limits.GpuMemoryMib, limits.Gpu = int64(allowed), allotv1.Enforcement_ENFORCEMENT_ADVISORY
	if launch.Rendezvous != nil {
		job, _ := env.Lookup("ALLOT_JOB")
		stage, _ := env.Lookup("ALLOT_STAGE")
		limits.Gang = job + "/" + stage
	}
	client := route.Answers && card.UUID != "" && !card.IsSlice() && route.direct(env, share)
	if client {
		limits.MpsUser = route.User
		nameByUUID(env, visible, offered)
	}
	if share == resource.One {
		if card.IsSlice() && !sharedSlice().MatchString(card.Model) {
			limits.Gpu = allotv1.Enforcement_ENFORCEMENT_ENFORCED
		}
		return
	}

	if !env.Has(taskenv.JAXOldFraction) {
		env.SetDefault(taskenv.JAXFraction, poolFraction(share, allowed))
	}
	env.SetDefault(taskenv.JAXPreallocate, "false")
	env.SetDefault(taskenv.TFGrowth, "true")
	if allowed == 0 || card.UUID == "" { // no driver reports on it
		return
	}
	limits.Gpu = allotv1.Enforcement_ENFORCEMENT_WATCHED
	if client && !route.Unlimited && limitClient(env, slices.Index(visible, card.Address), share, allowed) {
		limits.Gpu = allotv1.Enforcement_ENFORCEMENT_ENFORCED
	}
}

// is reports whether an attempt's device is a GPU of the node's. An address may change
// while the attempt runs, and a UUID does not.
func is(d *wire.Device, address, uuid string) bool {
	if d.Uuid != "" {
		return d.Uuid == uuid
	}
	return d.Name == string(resource.GPU) && d.Address == address
}

func find(offered []resource.Device, wanted *wire.Device) resource.Device {
	for _, d := range offered {
		if d.Name == resource.GPU && is(wanted, d.Address, d.UUID) {
			return d
		}
	}
	return resource.Device{}
}

// poolFraction is the part of the card that JAX may fill without going over the share.
func poolFraction(share resource.Amount, allowed resource.MiB) string {
	if allowed > 0 {
		share -= share * resource.Amount(min(contextMemory, allowed/2)) / resource.Amount(allowed)
	}
	const step = resource.One / 10_000
	return max(share/step*step, step).String()
}
