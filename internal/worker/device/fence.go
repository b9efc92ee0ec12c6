package device

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/worker/cgroup"
)

// File is a character device that belongs to one card or slice.
type File struct {
	Path string
	cgroup.Device
}

func statFile(path string) (File, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return File{}, fmt.Errorf("%s: %w", path, err)
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFCHR {
		return File{}, fmt.Errorf("%s is not a device", path)
	}
	number := uint64(stat.Rdev) //nolint:unconvert // its type differs between systems
	return File{path, cgroup.Device{Major: unix.Major(number), Minor: unix.Minor(number)}}, nil
}

// graphicsFiles returns the files in /dev/dri of the device that has a folder in sysfs.
func graphicsFiles(dir string) (files []File) {
	names, _ := filepath.Glob(filepath.Join(dir, "drm", "*")) // the pattern is well formed
	for _, name := range names {
		if file, err := statFile(sysPath("dev/dri", filepath.Base(name))); err == nil {
			files = append(files, file)
		}
	}
	return files
}

// fileMap says which device files a host's GPUs have. It leaves out those that all of them need.
type fileMap struct {
	byUUID  map[string][]File // each list begins with the file without which the card cannot be used
	unknown map[string]error  // by UUID, why a GPU has no files
	all     []File            // also those of cards that are not offered, or do not answer
}

func newFileMap() *fileMap { return &fileMap{byUUID: map[string][]File{}, unknown: map[string]error{}} }

func (m *fileMap) add(uuid string, files []File, err error) {
	if err != nil {
		m.unknown[uuid] = err
		return
	}
	if uuid != "" {
		m.byUUID[uuid] = files
	}
	m.all = withFiles(m.all, files)
}

func withFiles(files, more []File) []File {
	for _, file := range more {
		if !slices.Contains(files, file) {
			files = append(files, file)
		}
	}
	return files
}

// Fence divides a host's GPUs into those that a task may open and the rest. Behind it, drivers count
// the open cards from 0, in the host's order.
type Fence struct {
	Open, Closed []File

	inventory *Inventory
	within    []gpu // in the host's order, with the ordinals that they have behind the fence
}

// KnowsGPUs reports whether a driver knows any of the GPUs on offer.
func (inv *Inventory) KnowsGPUs() bool { return inv.answering() > 0 }

// Fence returns the fence around the GPUs at some addresses. It fails if their files are not known.
func (inv *Inventory) Fence(addresses []string) (*Fence, error) {
	if inv.files == nil {
		return nil, errors.New("no driver knows the GPUs")
	}
	var uuids []string
	for _, d := range inv.gpusAt(addresses) {
		if d.UUID == "" {
			return nil, fmt.Errorf("the driver knows no GPU at the address %s", d.Address)
		}
		uuids = append(uuids, d.UUID)
	}
	return inv.fenceAround(uuids)
}

func (inv *Inventory) fenceAround(uuids []string) (*Fence, error) {
	f := &Fence{inventory: inv}
	var cards []string
	for _, g := range inv.gpus {
		if !slices.Contains(uuids, g.UUID) {
			continue
		}
		files := inv.files.byUUID[g.UUID]
		if len(files) == 0 {
			return nil, fmt.Errorf("the device file of GPU %s is not known: %w", g.Address, cmp.Or(inv.files.unknown[g.UUID], errNoMinor))
		}
		if !slices.Contains(cards, g.card) {
			cards = append(cards, g.card)
		}
		g.ordinal = strconv.Itoa(len(cards) - 1)
		f.Open, f.within = withFiles(f.Open, files), append(f.within, g)
	}
	f.Closed = slices.DeleteFunc(slices.Clone(inv.files.all), func(file File) bool { return slices.Contains(f.Open, file) })
	return f, nil
}

// ordinal returns the number that a GPU's card has behind the fence, if the GPU is within it.
func (f *Fence) ordinal(d resource.Device) string {
	if i := slices.IndexFunc(f.within, func(g gpu) bool { return g.UUID == d.UUID }); i >= 0 {
		return f.within[i].ordinal
	}
	return d.Address
}

// Renumber returns the addresses that some of the fence's GPUs have behind it. A UUID stays as it is.
func (f *Fence) Renumber(addresses []string) []string {
	renumbered := slices.Clone(addresses)
	for i, d := range f.inventory.gpusAt(addresses) {
		if !strings.HasPrefix(d.Address, cardPrefix) && !strings.HasPrefix(d.Address, slicePrefix) {
			renumbered[i] = f.ordinal(d)
		}
	}
	return renumbered
}

// Show is [Inventory.Show] for a task behind the fence.
func (f *Fence) Show(env *taskenv.Env, addresses []string) {
	gpus := f.inventory.gpusAt(addresses)
	// CUDA does not number slices as it does cards.
	sliced := slices.ContainsFunc(f.within, func(g gpu) bool { return g.IsSlice() })
	names := make([]string, len(gpus))
	for i, d := range gpus {
		names[i] = f.ordinal(d)
		if sliced {
			names[i] = d.UUID
		}
	}
	f.inventory.driver.filter(env, names)
}
