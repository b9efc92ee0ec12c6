package sched

import (
	"fmt"
	"slices"
	"strings"

	"github.com/allot/allot/internal/place"
	"github.com/allot/allot/internal/resource"
)

// shortfall says why sh would not fit even if every known node were empty.
func (s *Scheduler) shortfall(sh *shape, user string) string {
	need := sh.need
	need.Shuns = nil
	ideal := sh.partition.ideal.Open(need)
	defer ideal.Close()
	where := sh.partition.phrase()
	barred := func(n *node) bool { return len(n.Users) > 0 && !slices.Contains(n.Users, user) }
	if !slices.ContainsFunc(sh.partition.nodes, func(n *node) bool { return !barred(n) }) {
		return fmt.Sprintf("needs a node that runs tasks of %s; each worker%s runs only its own user's, and those of its --allow-users", user, where)
	} else if slices.ContainsFunc(sh.partition.nodes, barred) {
		where += " that " + user + " may use"
	}

	for i, part := range need.Parts {
		supplies, nodes := ideal.Supplies(i)
		if nodes == 0 {
			return fmt.Sprintf("needs %s; no node%s has %s", describeRequest(part.Request), where, describeFilter(need.Constraints, part.Request))
		}
		for _, supply := range supplies {
			if supply.Largest < supply.Want {
				return fmt.Sprintf("needs %s on one node; the most that a suitable node%s has is %s",
					describeAmount(supply.Name, supply.Want), where, supply.Name.Format(supply.Largest))
			}
		}
	}
	if !sh.isGang() {
		return fmt.Sprintf("needs %s on one node; no node%s has all of that", describeNeed(need), where)
	}
	return fmt.Sprintf("needs %s; with every node%s empty, %s", describeNeed(need), where, describeSlots(need, ideal.Tally()))
}

// describeShortage says why sh does not fit in what is spare now.
func describeShortage(sh *shape) (Reason, string) {
	reason, detail := Fragmented, ""
	for i, part := range sh.need.Parts {
		supplies, nodes := sh.placer.Supplies(i)
		if nodes == 0 {
			return NoNodes, fmt.Sprintf("needs %s; no suitable node is ready", describeNeed(sh.need))
		}
		for _, supply := range supplies {
			needs := "needs " + describeAmount(supply.Name, supply.Want)
			switch short := supply.Total/resource.Amount(part.Count) < supply.Want; {
			case short && reason != Insufficient:
				reason, detail = Insufficient, needs+"; "+describeFree(supply)
			case supply.Largest < supply.Want && detail == "":
				detail = needs + describeScatter(supply)
			}
		}
	}
	switch {
	case sh.isGang():
		distinct := ""
		if sh.placer.Spread != place.SharedDevices {
			distinct = ", on distinct devices"
		}
		return reason, fmt.Sprintf("needs %s%s; %s", describeNeed(sh.need), distinct, describeSlots(sh.need, sh.placer.Tally()))
	case detail == "" && sh.gang != nil:
		return reason, fmt.Sprintf("needs %s on one node, apart from the other members' devices; no node has that free", describeNeed(sh.need))
	case detail == "":
		return reason, fmt.Sprintf("needs %s on one node; each is free somewhere, but no node has all of that free", describeNeed(sh.need))
	}
	return reason, detail
}

func describeFree(supply place.Supply) string {
	if supply.Total == 0 {
		return "none is free"
	}
	return "only " + freeAmount(supply) + " is free"
}

func describeScatter(supply place.Supply) string {
	free := freeAmount(supply) + " is free"
	switch {
	case supply.Name.IsDevice() && supply.Largest < resource.One:
		return fmt.Sprintf("; %s, but in pieces of at most %s", free, supply.Largest)
	case supply.Name.IsDevice():
		return fmt.Sprintf(" on one node; %s, but at most %s whole on one node", free, supply.Largest)
	}
	return fmt.Sprintf(" on one node; %s, but at most %s on one node", free, supply.Name.Format(supply.Largest))
}

// freeAmount writes a sum of devices with a decimal point, since it need not be whole ones.
func freeAmount(supply place.Supply) string {
	text := supply.Name.Format(supply.Total)
	if supply.Name.IsDevice() && !strings.Contains(text, ".") {
		text += ".0"
	}
	return text
}

// describeSlots says how many of a gang's members there is room for.
func describeSlots(need place.Need, tally *place.Tally) string {
	for i, part := range need.Parts {
		if slots := tally.Slots(i); slots < part.Count && len(need.Parts) == 1 {
			return fmt.Sprintf("there is room for %d of %d", slots, part.Count)
		} else if slots < part.Count {
			return fmt.Sprintf("there is room for %d of the %d with %s", slots, part.Count, describeRequest(part.Request))
		}
	}
	return "there is room for each role, but not for all together"
}

func describeNeed(need place.Need) string {
	if len(need.Parts) == 1 && need.Parts[0].Count == 1 {
		return describeRequest(need.Parts[0].Request)
	}
	var parts []string
	for _, part := range need.Parts {
		slots := "slots"
		if part.Count == 1 {
			slots = "slot"
		}
		parts = append(parts, fmt.Sprintf("%d %s of %s", part.Count, slots, describeRequest(part.Request)))
	}
	return strings.Join(parts, ", plus ")
}

func describeRequest(request resource.Request) string {
	var parts []string
	for _, d := range request.Devices {
		parts = append(parts, d.String())
	}
	if request.CPUs > 0 {
		parts = append(parts, resource.CPUs.Describe(request.CPUs))
	}
	if request.Memory > 0 {
		parts = append(parts, resource.Memory.Describe(resource.Amount(request.Memory)))
	}
	return joinAnd(parts)
}

func describeAmount(name resource.Name, amount resource.Amount) string {
	if name.IsDevice() {
		return resource.DeviceRequest{Name: name, Amount: amount}.String()
	}
	return name.Describe(amount)
}

// describeFilter says what a node must have to be considered at all.
func describeFilter(constraints place.Constraints, request resource.Request) string {
	var parts []string
	for _, d := range request.Devices {
		if d.Name != resource.GPU || len(constraints.GPUModels) == 0 {
			parts = append(parts, "any "+d.Name.Noun())
		}
	}
	if request.Device(resource.GPU) == 0 {
		constraints.GPUModels = nil
	}
	if text := constraints.String(); text != "" {
		parts = append(parts, text)
	}
	return joinAnd(parts)
}
