package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
)

// Device is the number of a character device.
type Device struct{ Major, Minor uint32 }

// FenceKind is a way to keep a group from opening devices.
type FenceKind string

// The kinds of fence.
const (
	NoFence FenceKind = ""
	// Controller is version 1's devices controller.
	Controller FenceKind = "cgroup v1"
	// Filter is a BPF program that is attached to a group of version 2. Only root may load one.
	Filter FenceKind = "cgroup v2"
)

// FenceKind returns the kind of fence that its groups get.
func (p Parent) FenceKind() FenceKind {
	switch {
	case p.legacyDevices != "":
		return Controller
	case p.unified != "":
		return Filter
	}
	return NoFence
}

// maxFilters bounds the programs that a Filters keeps.
const maxFilters = 32

// Filters keeps the programs that have been loaded, since loading one costs much more than attaching
// it. The zero value is ready for use.
type Filters struct{ loaded map[string]*os.File }

// Close releases the programs. Those that are attached go on working.
func (f *Filters) Close() { f.keepOnly(nil) }

func (f *Filters) keepOnly(kept *os.File) {
	for key, program := range f.loaded {
		if program != kept {
			program.Close()
			delete(f.loaded, key)
		}
	}
}

// denying returns the program that denies some devices, or nil if there are none. To make room it may
// close any program but inUse.
func (f *Filters) denying(devices []Device, inUse *os.File) (*os.File, error) {
	if len(devices) == 0 {
		return nil, nil
	}
	key := fmt.Sprint(devices)
	if program := f.loaded[key]; program != nil {
		return program, nil
	}
	if f.loaded == nil {
		f.loaded = map[string]*os.File{}
	} else if len(f.loaded) >= maxFilters {
		f.keepOnly(inUse)
	}
	program, err := loadFilter(devices)
	if err == nil {
		f.loaded[key] = program
	}
	return program, err
}

// Deny keeps the group's processes from opening or making these devices, in place of any that it denied
// before. All else stays as the cgroups above have it. The kernel keeps the fence for as long as the
// group exists. Every call for one group must pass the same filters. After an error, the group is fit
// only to be removed.
func (g *Group) Deny(devices []Device, filters *Filters) (err error) {
	if slices.Equal(devices, g.denied) {
		return nil
	}
	switch {
	case g.parent.FenceKind() == Controller:
		err = g.denyByController(devices)
	case g.unified != nil:
		err = g.denyByFilter(devices, filters)
	default:
		err = errors.New("it has no cgroup")
	}
	if err != nil {
		return fmt.Errorf("cannot fence the task: %w", err)
	}
	g.denied = devices
	return nil
}

func (g *Group) denyByController(devices []Device) (err error) {
	if g.legacyDevices == nil {
		g.legacyDevices, err = create(g.parent.legacyDevices, g.name)
		if g.legacyDevices == nil {
			return cmp.Or(err, fmt.Errorf("cannot make a cgroup in %s", g.parent.legacyDevices))
		}
	}
	// tell writes a rule for each of some devices that is not among others.
	tell := func(file string, some, others []Device) error {
		for _, d := range some {
			if slices.Contains(others, d) {
				continue
			}
			if err := write(g.legacyDevices.Name(), file, fmt.Sprintf("c %d:%d rwm", d.Major, d.Minor)); err != nil {
				return err
			}
		}
		return nil
	}
	return errors.Join(tell("devices.deny", devices, g.denied), tell("devices.allow", g.denied, devices))
}

func (g *Group) denyByFilter(devices []Device, filters *Filters) error {
	program, err := filters.denying(devices, g.filter)
	if err != nil {
		return err
	}
	err = replaceFilter(g.unified, g.filter, program)
	g.filter = program
	return err
}
