package sched

import (
	"fmt"
	"slices"
	"strings"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched/place"
)

// shortfall says why sh would not fit even if every known node were empty.
func (s *Scheduler) shortfall(sh *shape, user string) string {
	need := sh.need
	need.Excludes = nil
	potential := sh.partition.potential.Open(need)
	defer potential.Close()
	where := sh.partition.phrase()
	offers := sh.partition.offers()
	barred := func(offer *place.Offer) bool { return !need.Admits(offer) }
	switch admitted := slices.DeleteFunc(slices.Clone(offers), barred); {
	case len(admitted) == 0 && len(need.Pools) < len(sh.partition.pools):
		closed := slices.IndexFunc(sh.partition.pools, func(pl *pool) bool { return !slices.Contains(need.Pools, pl.Name) })
		return fmt.Sprintf("needs a node%s that runs tasks of %s, who is not among the submitters of pool %s", where, user, sh.partition.pools[closed].Name)
	case len(admitted) == 0:
		return fmt.Sprintf("needs a node that runs tasks of %s; each worker%s runs only its own user's, and those of its --allow-users", user, where)
	case len(admitted) < len(offers):
		where += " that " + user + " may use"
	}

	for i, part := range need.Parts {
		supplies, nodes := potential.Supplies(i)
		if nodes == 0 {
			return fmt.Sprintf("needs %s; no node%s has %s", describePart(part), where, describeFilter(need.Constraints, part.Request, offers))
		}
		for _, supply := range supplies {
			if supply.Largest < supply.Want {
				return fmt.Sprintf("needs %s on one node; the most that a suitable node%s has is %s",
					describeWant(supply), where, supply.Name.Format(supply.Largest))
			}
		}
	}
	if !sh.isGang() {
		return fmt.Sprintf("needs %s on one node; no node%s has all of that", describeNeed(need), where)
	}
	return fmt.Sprintf("needs %s; with every node%s empty, %s", describeNeed(need), where, describeSlots(need, potential.Tally()))
}

// describeShortage says why sh does not fit in what is spare now.
func describeShortage(sh *shape) (state.Reason, string) {
	reason, detail := state.Fragmented, ""
	for i, part := range sh.need.Parts {
		supplies, nodes := sh.placer.Supplies(i)
		if nodes == 0 {
			return state.NoNodes, fmt.Sprintf("needs %s; no suitable node is ready", describeNeed(sh.need))
		}
		for _, supply := range supplies {
			needs := "needs " + describeWant(supply)
			switch short := supply.Total/resource.Amount(part.Count) < supply.Want; {
			case short && reason != state.Insufficient:
				reason, detail = state.Insufficient, needs+"; "+describeFree(supply)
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
	case detail != "" && sh.need.Same != "" && sh.need.Beside != nil:
		return reason, fmt.Sprintf("%s in its gang's %s, %s", detail, sh.need.Same, sh.need.Beside[sh.need.Same])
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
	case supply.OfGPUs:
		return fmt.Sprintf("; %s, but at most %s on one GPU", free, supply.Name.Format(supply.Largest))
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
	there := "there is"
	if need.Same != "" {
		there = "the roomiest " + need.Same + " has"
	}
	for i, part := range need.Parts {
		if slots := tally.Slots(i); slots < part.Count && len(need.Parts) == 1 {
			return fmt.Sprintf("%s room for %d of %d", there, slots, part.Count)
		} else if slots < part.Count {
			return fmt.Sprintf("%s room for %d of the %d with %s", there, slots, part.Count, describePart(part))
		}
	}
	return "there is room for each role, but not for all together"
}

func describeNeed(need place.Need) string {
	if same := need.Same; same != "" && need.Beside != nil {
		need.Same = ""
		return fmt.Sprintf("%s in its gang's %s, %s", describeNeed(need), same, need.Beside[same])
	} else if same != "" {
		need.Same = ""
		return describeNeed(need) + " within one " + same
	}
	if len(need.Parts) == 1 && need.Parts[0].Count == 1 {
		return describePart(need.Parts[0])
	}
	var parts []string
	for _, part := range need.Parts {
		slots := "slots"
		if part.Count == 1 {
			slots = "slot"
		}
		parts = append(parts, fmt.Sprintf("%d %s of %s", part.Count, slots, describePart(part)))
	}
	if need.OnePerNode {
		return strings.Join(parts, ", plus ") + ", each on a node of its own"
	}
	return strings.Join(parts, ", plus ")
}

func describePart(part place.Part) string {
	var parts []string
	request := part.Request
	for _, d := range request.Devices {
		switch {
		case d.Name != resource.GPU || request.GPUMemory == 0:
			parts = append(parts, d.String())
		case part.LeastShare > 0:
			parts = append(parts, fmt.Sprintf("%s of GPU memory", request.GPUMemory))
		default:
			parts = append(parts, fmt.Sprintf("%s of at least %s", d, request.GPUMemory))
		}
	}
	if request.CPUs > 0 {
		parts = append(parts, resource.CPUs.Describe(request.CPUs))
	}
	if request.Memory > 0 {
		parts = append(parts, resource.Memory.Describe(resource.Amount(request.Memory)))
	}
	return joinAnd(parts)
}

func describeWant(supply place.Supply) string {
	switch {
	case supply.OfGPUs:
		return supply.Name.Format(supply.Want) + " of GPU memory"
	case supply.Name.IsDevice():
		return resource.DeviceRequest{Name: supply.Name, Amount: supply.Want}.String()
	}
	return supply.Name.Describe(supply.Want)
}

// describeFilter says what a node must have to be considered at all.
func describeFilter(constraints place.Constraints, request resource.Request, offers []*place.Offer) string {
	var parts []string
	for _, d := range request.Devices {
		if d.Name == resource.GPU && request.GPUMemory > 0 {
			parts = append(parts, fmt.Sprintf("a GPU known to have %s%s", request.GPUMemory, describeLargestGPU(offers)))
		} else if d.Name != resource.GPU || len(constraints.GPUModels) == 0 {
			parts = append(parts, "any "+d.Name.Noun())
		}
		if d.Name == resource.GPU && d.Count() > 1 && constraints.SparesSlices {
			parts = append(parts, "a GPU that is no MIG slice, of which a task can use only one")
		}
	}
	if constraints.Lasts > 0 {
		parts = append(parts, "a life that covers the time limit of "+job.FormatDuration(constraints.Lasts))
	}
	if request.Device(resource.GPU) == 0 {
		constraints.GPUModels = nil
	}
	if text := constraints.String(); text != "" {
		parts = append(parts, text)
	}
	return joinAnd(parts)
}

func describeLargestGPU(offers []*place.Offer) string {
	var largest resource.MiB
	for _, offer := range offers {
		for _, d := range offer.Capacity.Devices {
			if d.Name == resource.GPU {
				largest = max(largest, d.Memory)
			}
		}
	}
	if largest == 0 {
		return ""
	}
	return fmt.Sprintf(" (the largest has %s)", largest)
}

// offers returns those of p's nodes, and of one worker of each of its pools.
func (p *partition) offers() (offers []*place.Offer) {
	for _, n := range p.nodes {
		offers = append(offers, &n.potential.Offer)
	}
	for _, pl := range p.pools {
		offers = append(offers, new(pl.offer(potentialTime)))
	}
	return offers
}
