package sched

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched/place"
)

// DeviceCondition is a problem that a worker sees with one device.
type DeviceCondition struct {
	Name      resource.Name
	Address   string
	Fault     string          // if set, why it is unfit
	Drain     string          // if set, why it is to get no new work; what runs on it goes on
	Exclusive bool            // it takes one attempt at a time, whatever the share
	Foreign   resource.Amount // what is in use outside this cluster
	Holder    string          // by whom, such as "pid 4242 (python) of u1"
}

// deviceState holds every reason for which part or all of a device is not offered.
type deviceState struct {
	fault     string
	retiring  string // why its worker wants it drained
	exclusive bool
	foreign   resource.Amount
	holder    string
	drained   bool
	drainNote string
}

func (d deviceState) withdrawn() bool { return d.fault != "" || d.retiring != "" || d.drained }

func (d deviceState) withheld() resource.Amount {
	if d.withdrawn() || d.exclusive && d.foreign > 0 {
		return resource.One
	}
	return d.foreign
}

func (d deviceState) shown(busy bool) (_ state.DeviceState, note string) {
	switch {
	case d.fault != "":
		return state.DeviceFaulty, d.fault
	case d.withdrawn() && busy:
		return state.DeviceDraining, cmp.Or(d.retiring, d.drainNote)
	case d.withdrawn():
		return state.DeviceDrained, cmp.Or(d.retiring, d.drainNote)
	}
	return state.DeviceReady, ""
}

func (n *node) device(at int) deviceState {
	if n.devices == nil {
		return deviceState{}
	}
	return n.devices[at]
}

// impairs reports whether any device of a placement is faulty, drained or partly in foreign use.
func (n *node) impairs(placement place.Placement) bool {
	return slices.ContainsFunc(placement.Devices, func(at int) bool { return n.device(at).withheld() > 0 })
}

func (n *node) findDevice(name resource.Name, address string) int {
	return slices.IndexFunc(n.Capacity.Devices, func(d resource.Device) bool {
		return d.Name == name && (d.Address == address || d.UUID != "" && d.UUID == address)
	})
}

// observeDevices replaces what is known of n's devices. The attempts on a faulty one are lost.
func (s *Scheduler) observeDevices(n *node, conditions []DeviceCondition) {
	n.deviceConditions = conditions
	if n.devices == nil && len(conditions) == 0 && len(n.DrainedDevices) == 0 {
		return
	}
	states := make([]deviceState, len(n.Capacity.Devices))
	for _, c := range conditions {
		if at := n.findDevice(c.Name, c.Address); at >= 0 {
			was := states[at]
			states[at] = deviceState{
				fault: cmp.Or(was.fault, c.Fault), holder: cmp.Or(was.holder, c.Holder), foreign: max(was.foreign, min(c.Foreign, resource.One)),
				retiring: cmp.Or(was.retiring, c.Drain), exclusive: was.exclusive || c.Exclusive,
			}
		}
	}
	s.setDevices(n, states)
	for _, a := range n.attemptsByID() {
		if at := slices.IndexFunc(a.placement.Devices, func(at int) bool { return states[at].fault != "" }); at >= 0 {
			at = a.placement.Devices[at]
			s.stop(a, job.OutcomeLost, fmt.Sprintf("%s is faulty: %s", n.describeDevice(at), states[at].fault))
			a.stage.life.refundRetry()
		}
	}
}

// setDevices applies states and n's drained devices to n's resources, so that placement sees them.
func (s *Scheduler) setDevices(n *node, states []deviceState) {
	moved, recount := false, false
	for at, device := range n.Capacity.Devices {
		was, now := n.device(at), &states[at]
		drain := slices.IndexFunc(n.DrainedDevices, func(d state.DeviceDrain) bool { return d.Device.Is(device) })
		now.drained, now.drainNote = drain >= 0, ""
		if now.drained {
			now.drainNote = n.DrainedDevices[drain].Note
		}
		recount = recount || now.withdrawn() != was.withdrawn()
		if now.exclusive != was.exclusive {
			s.setExclusive(n, at, now.exclusive)
			moved = true
		}
		if now.withheld() == was.withheld() {
			continue
		}
		moved = true
		n.resources.Withhold(at, now.withheld()-was.withheld())
		// A hold that the device can no longer satisfy would wait for ever.
		for _, h := range slices.Backward(slices.Clone(n.holds)) {
			on := func(placement place.Placement) bool { return placement.Uses(n.resources, at) }
			if n.resources.HeldOf(at)+now.withheld() > resource.One && slices.ContainsFunc(h.placements, on) {
				s.dropHold(h)
			}
		}
	}
	n.devices = states
	if recount {
		n.removeFromTotal()
		n.syncTotal()
		s.noteRoomChanged(n)
	}
	if moved {
		n.offerChanged()
	}
}

// setExclusive switches a device between shared and exclusive use. That changes how much of it each
// attempt takes, so n's holds are dropped and will be planned again.
func (s *Scheduler) setExclusive(n *node, at int, exclusive bool) {
	for len(n.holds) > 0 {
		s.dropHold(n.holds[0])
	}
	for _, a := range n.attempts {
		a.placement.Release()
	}
	n.resources.SetExclusive(at, exclusive)
	for _, a := range n.attempts {
		a.placement.Allocate()
	}
}

// DrainDevice gives one device no new work until it is resumed. address may be its
// UUID. With evict, what runs on it is stopped, and waits again.
func (s *Scheduler) DrainDevice(node string, name resource.Name, address string, evict bool, note string) error {
	n, at, err := s.knownDevice(node, name, address)
	if err != nil {
		return err
	}
	s.setDrains(n, append(n.drainsBeside(at), state.DeviceDrain{Device: n.Capacity.Devices[at].Whole(), Note: note}))
	for _, a := range n.attemptsByID() {
		if evict && a.placement.Uses(n.resources, at) {
			s.evict(a, n.describeDevice(at)+" is being drained")
		}
	}
	return nil
}

// ResumeDevice undoes DrainDevice.
func (s *Scheduler) ResumeDevice(node string, name resource.Name, address string) error {
	n, at, err := s.knownDevice(node, name, address)
	if err == nil {
		s.setDrains(n, n.drainsBeside(at))
	}
	return err
}

func (n *node) drainsBeside(at int) []state.DeviceDrain {
	return slices.DeleteFunc(slices.Clone(n.DrainedDevices), func(d state.DeviceDrain) bool { return d.Device.Is(n.Capacity.Devices[at]) })
}

func (s *Scheduler) setDrains(n *node, drains []state.DeviceDrain) {
	states := make([]deviceState, len(n.Capacity.Devices))
	copy(states, n.devices)
	n.DrainedDevices = drains
	s.setDevices(n, states)
	s.changes.nodes.put(n.Name, &n.NodeRecord)
}

func (s *Scheduler) knownDevice(node string, name resource.Name, address string) (n *node, at int, err error) {
	n, err = s.knownNode(node)
	if err != nil {
		return nil, 0, err
	}
	at = n.findDevice(name, address)
	if at < 0 {
		return nil, 0, notFound("node %s has no %s %q", node, name.Noun(), address)
	}
	return n, at, nil
}

func (n *node) describeDevice(at int) string {
	d := n.Capacity.Devices[at]
	return fmt.Sprintf("%s %s of node %s", d.Name.Noun(), d.Address, n.Name)
}
