package leader

import (
	"slices"
	"strings"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/sched"
)

func linksFromWire(messages []*wire.Link) (links []resource.Link) {
	for _, l := range messages {
		links = append(links, resource.Link{A: l.A, B: l.B, Quality: int(l.Quality)})
	}
	return links
}

// conditionsFromWire mends what it would refuse in a join: a sick node must not lose its session for saying so.
func conditionsFromWire(message *wire.Conditions) sched.Conditions {
	mend := func(text string) string { return strings.ReplaceAll(clip(text, maxTextBytes), "\x00", "") }
	conditions := sched.Conditions{Unfit: mend(message.Unfit)}
	for _, c := range message.Devices[:min(len(message.Devices), resource.MaxNodeDevices)] {
		conditions.Devices = append(conditions.Devices, sched.DeviceCondition{
			Name: resource.Name(c.Name), Address: c.Address, Fault: mend(c.Fault), Drain: mend(c.Drain), Exclusive: c.Exclusive,
			Foreign: max(resource.Amount(c.Foreign), 0), Holder: mend(c.Holder),
		})
	}
	for _, stuck := range message.Stuck[:min(len(message.Stuck), maxStuck)] {
		conditions.Stuck = append(conditions.Stuck, sched.Stuck{Attempt: job.AttemptID(stuck.Attempt), Reason: mend(stuck.Reason)})
	}
	return conditions
}

// tellDrains tells a node's worker which devices an operator has drained, if that is news to it.
func (l *Leader) tellDrains(s *Session, node *state.NodeRecord) {
	var drained []resource.Device
	for _, d := range node.Capacity.Devices {
		isIt := func(drain state.DeviceDrain) bool { return drain.Device.Is(d) }
		if node.Drained || slices.ContainsFunc(node.DrainedDevices, isIt) {
			drained = append(drained, d)
		}
	}
	if s.toldDrains && slices.Equal(drained, s.drained) {
		return
	}
	s.drained, s.toldDrains = drained, true
	message := new(wire.Drains)
	for _, d := range drained {
		message.Devices = append(message.Devices, &wire.Device{Name: string(d.Name), Address: d.Address, Uuid: d.UUID})
	}
	l.mailFor(s).drains = message
}
