package device

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/allot/allot/internal/model/resource"
)

// availability is how suitable a device is for a worker that wants to claim one. Lower is better.
type availability int

const (
	inherited availability = iota // this node's tasks are running on it
	leftByMe                      // this node had it when it was killed
	unclaimed
	leftByOther // free, but its node may come back for it
	heldForNow  // a personal cluster is using it for now
	held
)

type candidate struct {
	device       resource.Device
	availability availability
	file         *os.File // nil if unclaimed
	holder       holder
	// outstanding is set if it is inherited, but the task's claim file has not been handed over yet.
	outstanding bool
}

// byName groups devices by kind. The names are in order of first appearance.
func byName(devices []resource.Device) (names []resource.Name, groups map[resource.Name][]resource.Device) {
	groups = map[resource.Name][]resource.Device{}
	for _, device := range devices {
		if groups[device.Name] == nil {
			names = append(names, device.Name)
		}
		groups[device.Name] = append(groups[device.Name], device)
	}
	return names, groups
}

// choose picks the best amount of candidates, or all that are not held if amount is zero. It keeps
// their order, and reports whether there were enough.
func choose(candidates []candidate, amount int) (chosen []candidate, ok bool) {
	var counts [held + 1]int
	for _, c := range candidates {
		counts[c.availability]++
	}
	counts[held] = 0
	wanted := cmp.Or(amount, len(candidates)) - counts[inherited]
	for s := leftByMe; s < held; s++ {
		counts[s] = min(counts[s], max(wanted, 0))
		wanted -= counts[s]
	}
	for _, c := range candidates {
		if counts[c.availability] > 0 {
			counts[c.availability]--
			chosen = append(chosen, c)
		}
	}
	return chosen, len(chosen) >= max(amount, 1)
}

// shortage returns the error for too few devices, which says who holds the others.
func shortage(name resource.Name, amount int, candidates []candidate, folder string) error {
	var holders []holder
	addresses := map[holder][]string{}
	free := 0
	for _, c := range candidates {
		if c.availability != held {
			free++
			continue
		}
		if !slices.Contains(holders, c.holder) {
			holders = append(holders, c.holder)
		}
		addresses[c.holder] = append(addresses[c.holder], c.device.Address)
	}
	var message strings.Builder
	if amount == 0 {
		fmt.Fprintf(&message, "no %s is left to claim", name.Noun())
	} else {
		fmt.Fprintf(&message, "cannot claim %s: %d of %d unclaimed", name.Describe(resource.Whole(amount)), free, len(candidates))
	}
	for _, h := range holders {
		fmt.Fprintf(&message, "; %s %s held by %s", name, strings.Join(addresses[h], ","), h.describe())
	}
	fmt.Fprintf(&message, " (claims are in %s)", folder)
	return errors.New(message.String())
}
