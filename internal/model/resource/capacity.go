package resource

import (
	"fmt"
	"slices"
	"strings"
)

// The most that one node may offer.
const (
	MaxNodeDevices     = 4096
	MaxNodeLinks       = 8192
	MaxNodeCPUs        = 100_000 * One
	MaxNodeMemory  MiB = 1 << 30
)

// Capacity is what one node offers.
type Capacity struct {
	CPUs    Amount
	Memory  MiB
	Devices []Device
	Links   []Link // between GPUs; a pair that has none is of quality zero
}

// Link is how well two of a node's GPUs are connected.
type Link struct {
	A, B    string // addresses
	Quality int    // higher is better
}

// Equal reports whether c and other are the same in every respect.
func (c Capacity) Equal(other Capacity) bool {
	return c.CPUs == other.CPUs && c.Memory == other.Memory && slices.Equal(c.Devices, other.Devices) && slices.Equal(c.Links, other.Links)
}

// Device is one addressed unit of a named resource.
type Device struct {
	Name    Name
	Address string
	Model   string // empty if unknown
	Memory  MiB    // zero if unknown
	UUID    string // empty if unknown
	Unified bool   // its memory is the node's own
}

// IsSlice reports whether d is a MIG slice, of which CUDA shows a process only one.
func (d Device) IsSlice() bool {
	return strings.HasPrefix(d.UUID, "MIG-") || strings.HasPrefix(d.Address, "MIG-")
}

// Whole returns a grant of all of d.
func (d Device) Whole() Grant { return Grant{d.Name, d.Address, One, d.UUID} }

// Validate reports the first fault in c.
func (c Capacity) Validate() error {
	switch {
	case c.CPUs < 0 || c.CPUs > MaxNodeCPUs:
		return fmt.Errorf("a node has 0 to %s CPUs, not %s", MaxNodeCPUs, c.CPUs)
	case c.Memory < 0 || c.Memory > MaxNodeMemory:
		return fmt.Errorf("a node has 0 to %s of memory, not %s", MaxNodeMemory, c.Memory)
	case len(c.Devices) > MaxNodeDevices:
		return fmt.Errorf("a node has at most %d devices, not %d", MaxNodeDevices, len(c.Devices))
	case len(c.Links) > MaxNodeLinks:
		return fmt.Errorf("a node has at most %d links between its GPUs, not %d", MaxNodeLinks, len(c.Links))
	}
	seen := map[Device]bool{}
	for _, d := range c.Devices {
		if err := d.Name.validateDevice(); err != nil {
			return err
		}
		// Tasks get their addresses as one comma-separated variable.
		if strings.TrimSpace(d.Address) == "" || strings.ContainsAny(d.Address, ",\x00") {
			return fmt.Errorf("%s has the address %q: an address is not empty and holds no comma", d.Name, d.Address)
		}
		address, uuid := Device{Name: d.Name, Address: d.Address}, Device{Name: d.Name, UUID: d.UUID}
		switch {
		case seen[address]:
			return fmt.Errorf("%s has the address %q twice", d.Name, d.Address)
		case seen[uuid]:
			return fmt.Errorf("%s has the UUID %q twice", d.Name, d.UUID)
		case d.Memory < 0 || d.Memory > MaxNodeMemory:
			return fmt.Errorf("a device has 0 to %s of memory, not %s", MaxNodeMemory, d.Memory)
		}
		seen[address], seen[uuid] = true, d.UUID != ""
	}
	return nil
}

// Vector returns the amounts in c that are not zero.
func (c Capacity) Vector() Vector {
	v := Request{CPUs: c.CPUs, Memory: c.Memory}.Vector()
	for _, d := range c.Devices {
		v.Add(d.Name, One)
	}
	return v
}
