package resource

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Request is what one task needs, all on one node.
type Request struct {
	CPUs    Amount
	Memory  MiB
	Devices []DeviceRequest // sorted by name
	// GPUMemory alone asks for the share of one GPU that has so much memory. Beside
	// whole GPUs, it is the least that each must have.
	GPUMemory MiB
	// ChoseOneCPU says that the user asked for one CPU, rather than got it by default.
	ChoseOneCPU bool
}

// NamesCPUs reports whether r's CPUs were asked for.
func (r Request) NamesCPUs() bool { return r.CPUs != One || r.ChoseOneCPU }

// DeviceRequest asks for a fraction of one device, or for whole devices.
type DeviceRequest struct {
	Name   Name
	Amount Amount
}

// Count returns the number of devices that d touches.
func (d DeviceRequest) Count() int { return max(1, d.Amount.Wholes()) }

// Share returns how much of each of its devices d takes.
func (d DeviceRequest) Share() Amount { return min(d.Amount, One) }

// Validate reports an amount that is neither a fraction nor a whole number.
func (d DeviceRequest) Validate() error {
	if err := d.Name.validateDevice(); err != nil {
		return err
	}
	if d.Amount <= 0 || d.Amount > MaxAmount || d.Amount > One && d.Amount%One != 0 {
		return fmt.Errorf("%s=%s: ask for a fraction of one device or a whole number of them", d.Name, d.Amount)
	}
	return nil
}

func (d DeviceRequest) String() string {
	if d.Amount < One {
		return fmt.Sprintf("%s of one %s", d.Amount, d.Name.Noun())
	}
	return d.Name.Describe(d.Amount)
}

// Device returns the amount that r asks of the named device.
func (r Request) Device(name Name) Amount {
	for _, d := range r.Devices {
		if d.Name == name {
			return d.Amount
		}
	}
	return 0
}

// ByGPUMemory reports whether r's share of a GPU depends on the card that it gets.
func (r Request) ByGPUMemory() bool { return r.GPUMemory > 0 && r.Device(GPU) == 0 }

// ShareOf returns the part of a card of the given size that r's GPUMemory is, rounded up.
func (r Request) ShareOf(card MiB) Amount {
	return (Amount(r.GPUMemory)*One + Amount(card) - 1) / Amount(card)
}

// Granted returns r with its share of a GPU set to what the grants give. That matters only if r asks by
// GPUMemory.
func (r *Request) Granted(grants []Grant) *Request {
	if r.ByGPUMemory() {
		for _, grant := range grants {
			if grant.Name == GPU {
				return new(r.WithDevice(GPU, grant.Amount))
			}
		}
	}
	return r
}

// WithDevice returns r asking for amount of the named device, or for none of it
// if amount is zero.
func (r Request) WithDevice(name Name, amount Amount) Request {
	r.Devices = slices.DeleteFunc(slices.Clone(r.Devices), func(d DeviceRequest) bool { return d.Name == name })
	if amount != 0 {
		r.Devices = append(r.Devices, DeviceRequest{name, amount})
		slices.SortFunc(r.Devices, func(a, b DeviceRequest) int { return strings.Compare(string(a.Name), string(b.Name)) })
	}
	return r
}

// Validate reports the first fault in r.
func (r Request) Validate() error {
	switch {
	case r.CPUs < 0 || r.CPUs > MaxAmount:
		return fmt.Errorf("cpus=%s is not between 0 and %s", r.CPUs, MaxAmount)
	case r.Memory < 0 || r.Memory > MaxMiB:
		return fmt.Errorf("memory=%s is not between 0 and %s", r.Memory, MaxMiB)
	case r.GPUMemory < 0 || r.GPUMemory > MaxNodeMemory:
		return fmt.Errorf("gpu_memory=%s is not between 0 and %s", r.GPUMemory, MaxNodeMemory)
	case r.GPUMemory > 0 && r.Device(GPU)%One != 0:
		return fmt.Errorf("gpu=%s and gpu_memory=%s each say how much of a GPU to take: keep one", r.Device(GPU), r.GPUMemory)
	case r.CPUs == 0 && r.Memory == 0 && r.GPUMemory == 0 && len(r.Devices) == 0:
		return errors.New("a task must ask for something: give it cpus, memory or a device")
	}
	for i, d := range r.Devices {
		if err := d.Validate(); err != nil {
			return err
		}
		if i > 0 && r.Devices[i-1].Name >= d.Name {
			return fmt.Errorf("%s is asked for twice, or out of order", d.Name)
		}
	}
	return nil
}

// Vector returns the amounts in r that are not zero.
func (r Request) Vector() Vector {
	v := Vector{}
	v.Add(CPUs, r.CPUs)
	v.Add(Memory, Amount(r.Memory))
	for _, d := range r.Devices {
		v.Add(d.Name, d.Amount)
	}
	return v
}

// String returns r as users write it: "cpus=2 memory=4Gi gpu=0.25".
func (r Request) String() string {
	if r.GPUMemory == 0 {
		return r.Vector().String()
	}
	return strings.TrimSpace(r.Vector().String() + " gpu_memory=" + r.GPUMemory.String())
}

// Grant is a share of one addressed device.
type Grant struct {
	Name    Name
	Address string
	Amount  Amount
	UUID    string // the device's, if it has one
}

// Is reports whether g is a share of d. It compares UUIDs where there are any, since an address may
// pass to another device.
func (g Grant) Is(d Device) bool {
	if g.UUID != "" && d.UUID != "" {
		return g.Name == d.Name && g.UUID == d.UUID
	}
	return g.Name == d.Name && g.Address == d.Address
}
