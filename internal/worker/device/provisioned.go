package device

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/allot/allot/internal/compat/spark"
	"github.com/allot/allot/internal/model/resource"
)

// fit makes a provisioned worker offer exactly the size that its engine has given it, since what it
// finds may be the whole host's.
//
// An engine that shows the worker only its own devices has done the claiming. Where the worker sees
// more, it claims its part of them as any other worker does.
func (inv *Inventory) fit(size resource.Request) error {
	_, found := byName(inv.Capacity.Devices)
	inv.Capacity.CPUs, inv.Capacity.Memory, inv.Capacity.Devices = size.CPUs, size.Memory, nil
	isolated := true
	inv.provisioned = true
	for _, wanted := range size.Devices {
		name, count := wanted.Name, wanted.Amount.Wholes()
		devices := found[name]
		if len(devices) == 0 && (name != resource.GPU || findSMI() == "") {
			devices, inv.declared[name] = At(name, presumed(name, count)), true
			inv.Warnings = append(inv.Warnings, fmt.Sprintf("nothing lists this worker's %ss, so it takes its engine's word for them", name.Noun()))
		}
		if len(devices) < count {
			return fmt.Errorf("this worker was lent %s, but finds %d", name.Describe(wanted.Amount), len(devices))
		}
		if inv.uncoordinated {
			devices = devices[:count]
		}
		isolated = isolated && len(devices) == count
		inv.Capacity.Devices, inv.amounts[name] = append(inv.Capacity.Devices, devices...), count
	}
	inv.uncoordinated = isolated
	return inv.Capacity.Validate()
}

// DiscoverProvisioned is [Discover] for a worker that a pool has provisioned with a given size.
func DiscoverProvisioned(ctx context.Context, options Options, size resource.Request) (*Inventory, error) {
	inventory, err := Discover(ctx, options)
	if err != nil {
		return nil, err
	}
	if err := inventory.fit(size); err != nil {
		return nil, fmt.Errorf("%w%s", err, strings.Join(append([]string{""}, inventory.Warnings...), "; "))
	}
	return inventory, nil
}

// presumed returns the addresses of devices that nothing lists.
func presumed(name resource.Name, count int) []string {
	visible, err := spark.SplitAddresses(os.Getenv(visibleVar))
	if name != resource.GPU || err != nil || len(visible) == 0 {
		visible, _ = ParseDeclared(name, strconv.Itoa(count)) // the count is in range, so this cannot fail
	}
	return visible
}

// Declared returns size with what --declare flags state in place of its own amounts.
func Declared(size resource.Request, flags []string) (resource.Request, error) {
	declared, err := parseDeclarations(flags)
	if declared.cpus != nil {
		size.CPUs = *declared.cpus
	}
	if declared.memory != nil {
		size.Memory = *declared.memory
	}
	for name, addresses := range declared.addresses {
		size = size.WithDevice(name, resource.Whole(len(addresses)))
	}
	return size, err
}
