package engine

import (
	"strings"

	"github.com/allot/allot/internal/resource"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/wire"
)

func linksFromWire(messages []*wire.Link) (links []resource.Link) {
	for _, l := range messages {
		links = append(links, resource.Link{A: l.A, B: l.B, Quality: int(l.Quality)})
	}
	return links
}

// conditionsFromWire mends what it would refuse in a join: a sick device must not cost a node its session.
func conditionsFromWire(messages []*wire.Condition) (conditions []sched.DeviceCondition) {
	mend := func(text string) string { return strings.ReplaceAll(clip(text, maxTextBytes), "\x00", "") }
	for _, c := range messages[:min(len(messages), resource.MaxNodeDevices)] {
		conditions = append(conditions, sched.DeviceCondition{
			Name: resource.Name(c.Name), Address: c.Address, Fault: mend(c.Fault), Foreign: max(resource.Amount(c.Foreign), 0), Holder: mend(c.Holder),
		})
	}
	return conditions
}
