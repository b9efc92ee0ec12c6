package sim

import (
	"time"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/sim/scenario"
)

// usage follows how much of each resource is offered and given out. It leaves
// out the CPUs and memory of nodes that name none.
type usage struct {
	now    time.Duration // when a node, a job, an attempt or a hold last came or went
	meters map[resource.Name]*meter
}

type meter struct {
	offered, used         resource.Amount
	offeredTime, usedTime float64 // the integrals of offered and used over time
	peak                  float64
}

func (m *meter) fraction() float64 { return float64(m.used) / float64(max(m.offered, 1)) }

// advance counts the present state as having lasted until now. States within an
// instant do not count, not even for the peak.
func (u *usage) advance(now time.Duration) {
	elapsed := (now - u.now).Seconds()
	u.now = now
	if elapsed <= 0 {
		return
	}
	for _, m := range u.meters {
		m.offeredTime += float64(m.offered) * elapsed
		m.usedTime += float64(m.used) * elapsed
		m.peak = max(m.peak, m.fraction())
	}
}

// offer adds a node's capacity, or takes it away if sign is -1.
func (u *usage) offer(node *scenario.Node, sign resource.Amount) {
	for name, amount := range node.Capacity.Vector() {
		if !metered(node, name) {
			continue
		}
		if u.meters[name] == nil {
			u.meters[name] = &meter{}
		}
		u.meters[name].offered += sign * amount
	}
}

// use adds a request on a node, or takes it away if sign is -1.
func (u *usage) use(node *scenario.Node, request resource.Request, sign resource.Amount) {
	add := func(name resource.Name, amount resource.Amount) {
		if amount != 0 && metered(node, name) {
			u.meters[name].used += sign * amount
		}
	}
	add(resource.CPUs, request.CPUs)
	add(resource.Memory, resource.Amount(request.Memory))
	for _, device := range request.Devices {
		add(device.Name, device.Amount)
	}
}

func metered(node *scenario.Node, name resource.Name) bool {
	return (name != resource.CPUs || !node.AmpleCPUs) && (name != resource.Memory || !node.AmpleMemory)
}

func (u *usage) summary() map[resource.Name]Utilisation {
	all := map[resource.Name]Utilisation{}
	for name, m := range u.meters {
		final := m.fraction()
		mean := final
		if m.offeredTime > 0 {
			mean = m.usedTime / m.offeredTime
		}
		all[name] = Utilisation{Mean: mean, Peak: max(m.peak, final), Final: final}
	}
	return all
}
