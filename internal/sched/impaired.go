package sched

import (
	"fmt"
	"slices"
	"strings"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/sched/place"
)

// impaired is a device that is faulty, drained, exclusive and occupied, or partly in foreign use.
type impaired struct {
	deviceState
	node *node
	at   int
}

// impairedFor returns the impaired devices of the kinds that sh asks for, on the ready nodes that suit
// it.
func impairedFor(sh *shape) (all []impaired) {
	for _, n := range sh.partition.nodes {
		for at, state := range n.devices {
			wanted := func(part place.Part) bool { return part.Request.Device(n.Capacity.Devices[at].Name) > 0 }
			occupied := state.exclusive && n.resources.FreeOf(at) == 0 && sh.need.Fractional()
			if (state.withheld() > 0 || occupied) && n.schedulable() && sh.placer.Suits(n.resources) && slices.ContainsFunc(sh.need.Parts, wanted) {
				all = append(all, impaired{state, n, at})
			}
		}
	}
	return all
}

func (d impaired) usedByOthers() bool { return d.foreign > 0 && !d.withdrawn() }

func (d impaired) String() string {
	device := d.node.describeDevice(d.at)
	if state, note := d.shown(false); note != "" {
		return fmt.Sprintf("%s is %s (%s)", device, state, note)
	} else if d.withdrawn() {
		return fmt.Sprintf("%s is %s", device, state)
	}
	if d.foreign == 0 {
		return device + " takes one task at a time, in its compute mode"
	}
	if d.foreign < resource.One {
		device = fmt.Sprintf("%.2g of %s", d.foreign.Float(), device)
	}
	if d.holder == "" {
		return device + " is in use outside this cluster"
	}
	return device + " is in use by " + d.holder
}

// describeForeign explains the wait if foreign use is all that keeps sh from fitting. Otherwise it
// returns "". devices are those impaired for sh.
func describeForeign(sh *shape, devices []impaired) string {
	taken := slices.DeleteFunc(slices.Clone(devices), func(d impaired) bool { return !d.usedByOthers() })
	if len(taken) == 0 {
		return ""
	}
	for _, d := range taken {
		d.node.resources.Withhold(d.at, -d.withheld())
	}
	fits := sh.placer.Fits()
	for _, d := range taken {
		d.node.resources.Withhold(d.at, d.withheld())
	}
	if !fits {
		return ""
	}
	return fmt.Sprintf("needs %s; %s", describeNeed(sh.need), listImpaired(taken))
}

// describeImpaired returns a sentence to append that lists the devices, or "". Those in foreign use are
// listed only if foreign is set.
func describeImpaired(all []impaired, foreign bool) string {
	devices := slices.DeleteFunc(slices.Clone(all), func(d impaired) bool { return !foreign && d.usedByOthers() })
	if len(devices) == 0 {
		return ""
	}
	return ". " + listImpaired(devices)
}

func listImpaired(devices []impaired) string {
	const most = 4
	var clauses []string
	for _, d := range devices[:min(len(devices), most)] {
		clauses = append(clauses, d.String())
	}
	if len(devices) > most {
		clauses = append(clauses, fmt.Sprintf("and so on for %d more", len(devices)-most))
	}
	return strings.Join(clauses, "; ")
}
