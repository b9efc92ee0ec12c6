package device

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/worker/proc"
)

// sysrootVar names a folder to stand for / wherever GPU drivers have their files.
const sysrootVar = "ALLOT_SYSROOT"

// Sysroot returns the folder that stands for / wherever GPU drivers have their files.
func Sysroot() string { return cmp.Or(os.Getenv(sysrootVar), "/") }

func sysPath(parts ...string) string { return filepath.Join(Sysroot(), filepath.Join(parts...)) }

// readText returns nothing for a file of the kernel's that is absent or refuses.
func readText(parts ...string) string { return strings.TrimSpace(proc.ReadFile(parts...)) }

// driver is one vendor's GPUs on this host.
type driver interface {
	// sample returns the state of some devices. It leaves out those of which it learns nothing, and its
	// error says why. It adds the processes on any other GPUs, unless apart is set: then it touches no GPU
	// but these.
	sample(ctx context.Context, devices []resource.Device, apart bool) ([]Card, error)
	// follow has later samples include the errors that the kernel logs, until stop is called.
	follow() (stop func(), err error)
	// diagnose adds what only this driver knows.
	diagnose(ctx context.Context, d *Diagnosis)
	// show changes a task's environment to show it just these GPUs.
	show(env *taskenv.Env, gpus []resource.Device)
	// filter changes a task's environment to show it just the GPUs with these numbers or UUIDs.
	filter(env *taskenv.Env, names []string)
	// mapFiles finds the GPUs' device files.
	mapFiles() *fileMap
	// listBehind returns the UUIDs of the GPUs that a process gets if start begins it, in their order.
	listBehind(ctx context.Context, start starter, files *fileMap) ([]string, error)
}

// gpu is a whole GPU or a slice, which this process may open.
type gpu struct {
	resource.Device
	// ordinal is the number by which a task knows its card, and card is that card's UUID.
	ordinal, card string
	// fault is why it did not answer.
	fault string
	// undivided is set for a card in MIG mode without slices, which takes up a number but offers nothing.
	undivided bool
	// integrated is set for a CPU's built-in graphics.
	integrated bool
}

// survey is what one driver finds on the host.
type survey struct {
	driver driver // nil if there are no GPUs
	gpus   []gpu
	links  []resource.Link // between ordinals
	// narrow applies the worker's own visibility variables.
	narrow   func() (visible []gpu, warning string)
	warnings []Warning
	// partial is set if more may be found later.
	partial bool
	// expected is set if the host seems to have such cards, whether or not they can be used now.
	expected bool
}

// closedFiles is the warning for cards whose device files this process may not open.
func closedFiles(paths []string) Warning {
	return Warning{
		Text: "GPUs are left out because this process may not open " + strings.Join(paths, ", "),
		Fix:  "unless they are other jobs' cards: sudo usermod -aG $(stat -c %G " + paths[0] + ") $USER, and log in again; or give the container those devices",
	}
}

// surveyGPUs returns the GPUs of one vendor. It prefers NVIDIA's, since an AMD GPU beside them is
// mostly a part of the CPU. Such an integrated GPU does not take their place while their driver is
// down. It never fails, since a broken driver must not keep a host's CPUs out of service.
func (inv *Inventory) surveyGPUs(ctx context.Context) survey {
	found := surveyNVIDIA(ctx, inv.limits)
	if len(found.gpus) > 0 {
		return found
	}
	other := surveyAMD(inv.amdVariable)
	discrete := slices.ContainsFunc(other.gpus, func(g gpu) bool { return !g.integrated })
	if discrete || len(other.gpus) > 0 && !found.expected {
		if found.expected {
			other.warnings, other.partial = append(found.warnings, other.warnings...), found.partial
		}
		return other
	}
	found.warnings = append(found.warnings, other.warnings...)
	return found
}

// findGPUs returns the GPUs that this process may use.
func (inv *Inventory) findGPUs(ctx context.Context) (devices []resource.Device) {
	found := inv.note(inv.surveyGPUs(ctx))
	if len(found.gpus) == 0 {
		return nil
	}
	visible, warning := found.narrow()
	if warning != "" {
		inv.warn(Warning{warning, "unless that is meant, unset the variable before the worker starts"})
	}
	addresses := map[string]string{}
	for _, g := range visible {
		switch {
		case g.fault != "":
			inv.lost = append(inv.lost, Condition{Device: g.Device, Fault: g.fault})
		case !g.undivided:
			devices = append(devices, g.Device)
			addresses[g.Address] = g.Address
		}
	}
	inv.link(found.links, addresses)
	return devices
}

// identifyGPUs adds what the driver knows to those of the addresses that name one
// of its GPUs, so that they are watched and claimed as if they had been found.
func (inv *Inventory) identifyGPUs(ctx context.Context, listed []string) []resource.Device {
	devices := At(resource.GPU, listed)
	if list, set := os.LookupEnv(visibleVar); len(listed) == 0 || set && list == "" {
		return devices
	}
	inv.listed = listed
	found := inv.note(inv.surveyGPUs(ctx))
	addresses := map[string]string{}
	for i, d := range devices {
		named := gpusNamed(found.gpus, strings.TrimSpace(d.Address))
		if len(named) == 1 && !named[0].undivided && addresses[named[0].Address] == "" {
			addresses[named[0].Address] = d.Address
			devices[i] = named[0].Device
			devices[i].Address = d.Address
			if named[0].fault != "" {
				inv.lost = append(inv.lost, Condition{Device: devices[i], Fault: named[0].fault})
			}
		}
	}
	inv.link(found.links, addresses)
	return devices
}

func (inv *Inventory) note(found survey) survey {
	inv.driver, inv.partial, inv.gpus, inv.files = found.driver, found.partial, found.gpus, nil
	if found.driver != nil {
		inv.files = found.driver.mapFiles()
	}
	for _, warning := range found.warnings {
		inv.warn(warning)
	}
	return found
}

func (inv *Inventory) warn(warning Warning) {
	inv.Warnings, inv.gpuWarnings = append(inv.Warnings, warning.Text), append(inv.gpuWarnings, warning)
}

// link adds the links whose ends are both offered, under the addresses of those ends.
func (inv *Inventory) link(links []resource.Link, addresses map[string]string) {
	for _, l := range links {
		l.A, l.B = addresses[l.A], addresses[l.B]
		if l.A != "" && l.B != "" {
			inv.Capacity.Links = append(inv.Capacity.Links, l)
		}
	}
}

// Partial reports whether a driver failed, wholly or for one GPU, so that [Inventory.Again] may find more.
func (inv *Inventory) Partial() bool { return inv.partial }

// Again repeats the search for GPUs. It returns nil unless more GPUs answer than did before.
func (inv *Inventory) Again(ctx context.Context) *Inventory {
	next := *inv
	next.Warnings, next.gpuWarnings, next.lost, next.Capacity.Links = nil, nil, nil, nil
	var gpus []resource.Device
	if inv.listed != nil {
		gpus = next.identifyGPUs(ctx, inv.listed)
	} else {
		gpus = next.findGPUs(ctx)
	}
	others := slices.DeleteFunc(slices.Clone(inv.Capacity.Devices), func(d resource.Device) bool { return d.Name == resource.GPU })
	next.Capacity.Devices = slices.Concat(gpus, others)
	slices.SortStableFunc(next.Capacity.Devices, func(a, b resource.Device) int { return cmp.Compare(a.Name, b.Name) })
	if next.answering() <= inv.answering() || next.Capacity.Validate() != nil {
		return nil
	}
	return &next
}

func (inv *Inventory) answering() (count int) {
	for _, d := range inv.Capacity.Devices {
		if d.UUID != "" && !slices.ContainsFunc(inv.lost, func(c Condition) bool { return c.Device == d }) {
			count++
		}
	}
	return count
}

// mayOpen reports whether this process may open a device file, which device cgroups can forbid too. It
// does not try, since opening the file would wake its GPU, and can hang if that is faulty.
func mayOpen(path string) bool {
	err := unix.Access(path, unix.R_OK|unix.W_OK)
	return !errors.Is(err, os.ErrPermission) && !errors.Is(err, os.ErrNotExist)
}
