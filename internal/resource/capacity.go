package resource

import (
	"fmt"
	"strings"
)

// The most that one node may offer.
const (
	MaxNodeDevices     = 4096
	MaxNodeCPUs        = 100_000 * One
	MaxNodeMemory  MiB = 1 << 30
)

// Capacity is what one node offers.
type Capacity struct {
	CPUs    Amount
	Memory  MiB
	Devices []Device
}

// Device is one addressed unit of a named resource.
type Device struct {
	Name    Name
	Address string
	Model   string // empty if unknown
	Memory  MiB    // zero if unknown
}

// Validate reports the first fault in c.
func (c Capacity) Validate() error {
	switch {
	case c.CPUs < 0 || c.CPUs > MaxNodeCPUs:
		return fmt.Errorf("a node has 0 to %s CPUs, not %s", MaxNodeCPUs, c.CPUs)
	case c.Memory < 0 || c.Memory > MaxNodeMemory:
		return fmt.Errorf("a node has 0 to %s of memory, not %s", MaxNodeMemory, c.Memory)
	case len(c.Devices) > MaxNodeDevices:
		return fmt.Errorf("a node has at most %d devices, not %d", MaxNodeDevices, len(c.Devices))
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
		id := Device{Name: d.Name, Address: d.Address}
		if seen[id] {
			return fmt.Errorf("%s has the address %q twice", d.Name, d.Address)
		}
		seen[id] = true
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
