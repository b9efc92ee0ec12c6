package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/worker/proc"
)

const (
	nameLength = 16
	// One CPU has the kernel's default weight.
	weightPerCPU, maxWeight = 100, 10_000
	// leastAtStart is the least memory limit in version 1 while the supervisor's own thread is in the
	// group. Under a lower one, the kernel could kill the supervisor as the largest process there.
	leastAtStart resource.MiB = 64
)

// Limits are what a group may use.
type Limits struct {
	CPUs   resource.Amount // a weight, never a ceiling
	Memory resource.MiB    // zero for no limit; it may use no swap beside it
	Pids   int64           // processes and threads; zero for no limit
}

// ErrEntry is wrapped by the error for a process that could not be put in its group.
var ErrEntry = errors.New("cannot enter the task's cgroup")

// Group is the cgroups of one attempt, of which there may be none. A nil Group limits nothing.
type Group struct {
	Limits

	parent Parent
	name   string
	// The group's folder in each hierarchy, locked; nil where it has none.
	unified, legacy, legacyPids, legacyDevices *os.File

	// doors has the open file named tasks of each version 1 folder that a thread has moved to, by path.
	doors map[string]*os.File

	weighed, capped bool
	counted         string // the folder that has the limit on pids, if one does

	denied []Device
	filter *os.File // the program that denies them, if one does; a Filters owns it
}

// New makes as much of a group as this process is allowed to. name must be 16 hexadecimal digits. New
// fails only if the kernel is short of something, which may pass.
func (p Parent) New(name string, limits Limits) (*Group, error) {
	g := &Group{Limits: limits, parent: p, name: name}
	if err := g.create(p, name); err != nil {
		_ = g.Remove() // if this fails, the next worker to start removes it
		return nil, fmt.Errorf("cannot make the task's cgroup: %w", err)
	}
	return g, nil
}

func (g *Group) create(p Parent, name string) (err error) {
	g.unified, err = create(p.unified, name)
	if err != nil {
		return err
	}
	if g.unified != nil {
		dir := g.unified.Name()
		g.weighed = p.cpu && write(dir, "cpu.weight", strconv.FormatInt(weight(g.CPUs), 10)) == nil
		g.capped = p.memory && g.Memory > 0 && write(dir, "memory.max", bytes(g.Memory)) == nil
		if g.capped {
			_ = write(dir, "memory.swap.max", "0")  // absent where swap is not counted
			_ = write(dir, "memory.oom.group", "1") // if this fails, the supervisor kills the other processes
		}
		if p.pids {
			g.capPids(g.unified)
		}
	}
	if g.Pids > 0 && g.counted == "" {
		g.legacyPids, err = create(p.legacyPids, name)
		if err != nil {
			return err
		}
		g.capPids(g.legacyPids)
	}
	if g.Memory > 0 && !g.capped {
		g.legacy, err = create(p.legacy, name)
		if err != nil {
			return err
		}
		if g.legacy != nil {
			_ = write(g.legacy.Name(), "memory.oom_control", "0") // kill, even if the parent would pause
			g.capLegacy(max(g.Memory, leastAtStart))
		}
	}
	return nil
}

// create makes and locks a group's folder. It returns no folder, and no error, if this process may not
// have one.
func create(parent, name string) (*os.File, error) {
	if parent == "" {
		return nil, nil
	}
	path := filepath.Join(parent, prefix+name)
	// A worker that starts just now may remove the folder as abandoned before it is locked.
	for range 3 {
		if err := os.Mkdir(path, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, onlyShortage(err)
		}
		folder, err := lock(path)
		if err == nil && writable(path, "cgroup.procs") {
			return folder, nil
		}
		folder.Close()
		if err := onlyShortage(err); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

// onlyShortage returns err if it says that the kernel has run out of something.
func onlyShortage(err error) error {
	if errno, _ := errors.AsType[unix.Errno](err); slices.Contains([]unix.Errno{unix.ENOMEM, unix.ENOSPC, unix.EMFILE, unix.ENFILE}, errno) {
		return err
	}
	return nil
}

func (g *Group) capPids(folder *os.File) {
	if folder != nil && g.Pids > 0 && write(folder.Name(), "pids.max", strconv.FormatInt(g.Pids, 10)) == nil {
		g.counted = folder.Name()
	}
}

func weight(cpus resource.Amount) int64 {
	return min(max(int64(cpus/(resource.One/weightPerCPU)), 1), maxWeight)
}

func bytes(size resource.MiB) string { return strconv.FormatInt(size.Bytes(), 10) }

func (g *Group) capLegacy(limit resource.MiB) {
	g.capped = write(g.legacy.Name(), "memory.limit_in_bytes", bytes(limit)) == nil
	_ = write(g.legacy.Name(), "memory.memsw.limit_in_bytes", bytes(limit)) // absent where swap is not counted
}

// WeighsCPUs reports whether the kernel has the group's weight.
func (g *Group) WeighsCPUs() bool { return g != nil && g.weighed }

// LimitsMemory reports whether the kernel has the group's memory limit.
func (g *Group) LimitsMemory() bool { return g != nil && g.capped }

// OutOfPids reports whether the group has been refused a process or a thread, and is
// at or near its limit. A refusal alone may be due to a cgroup above.
func (g *Group) OutOfPids() bool {
	if g == nil || g.counted == "" || proc.Sum(proc.ReadFile(g.counted, "pids.events"), "max") == 0 {
		return false
	}
	return proc.Number(proc.ReadFile(g.counted, "pids.current")) >= g.Pids-g.Pids/8
}

// KillAll sends SIGKILL to all of the group's processes, however fast they fork. The
// group is then fit only to be removed.
func (g *Group) KillAll() {
	if g == nil {
		return
	}
	for _, folder := range []*os.File{g.unified, g.legacyPids} {
		if folder != nil {
			kill(folder.Name())
		}
	}
}

// Kill says why the kernel killed a process for want of memory.
type Kill int

// The causes of a kill.
const (
	NoKill   Kill = iota
	AtLimit       // the group reached its own limit
	Shortage      // the machine, or a cgroup above, ran out
)

// Killed says whether the kernel has killed any of the group's processes.
func (g *Group) Killed() Kill {
	var kills int64
	var reached bool
	switch {
	case g == nil:
	case g.legacy != nil:
		dir := g.legacy.Name()
		kills = proc.Sum(proc.ReadFile(dir, "memory.oom_control"), "oom_kill")
		reached = kills > 0 && strings.Trim(proc.ReadFile(dir, "memory.failcnt")+proc.ReadFile(dir, "memory.memsw.failcnt"), "0\n") != ""
	case g.unified != nil:
		dir := g.unified.Name()
		kills = proc.Sum(proc.ReadFile(dir, "memory.events"), "oom_kill")
		reached = kills > 0 && proc.Sum(proc.ReadFile(dir, "memory.events.local"), "oom") > 0
	}
	switch {
	case reached:
		return AtLimit
	case kills > 0:
		return Shortage
	}
	return NoKill
}

// Remove removes a group whose processes are gone.
func (g *Group) Remove() error {
	if g == nil {
		return nil
	}
	for _, door := range g.doors {
		door.Close()
	}
	g.doors = nil
	return cmp.Or(drop(&g.unified), drop(&g.legacy), drop(&g.legacyPids), drop(&g.legacyDevices))
}

func drop(folder **os.File) error {
	if *folder == nil {
		return nil
	}
	defer func() { *folder = nil }()
	return errors.Join(remove((*folder).Name()), (*folder).Close())
}
