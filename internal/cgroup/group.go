package cgroup

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/allot/allot/internal/resource"
)

const (
	nameLength = 16
	// One CPU has the kernel's default weight.
	weightPerCPU, maxWeight = 100, 10_000
	// leastAtStart is version 1's limit while the starter's own thread is in the group,
	// so that the kernel does not take the starter for the largest process there.
	leastAtStart resource.MiB = 64
)

// Limits are what a group is held to.
type Limits struct {
	CPUs   resource.Amount // a weight, never a ceiling
	Memory resource.MiB    // zero for no limit; it may use no swap beside it
}

// Group is one attempt's cgroups, of which it may have none. A nil Group holds nothing.
type Group struct {
	Limits

	unified, legacy *os.File // the folders, locked; nil where there is none
	weighed, capped bool
}

// New makes as much of a group as it can. Its name is 16 hexadecimal digits.
func (p Parent) New(name string, limits Limits) *Group {
	g := &Group{Limits: limits, unified: create(p.unified, name)}
	if g.unified != nil {
		dir := g.unified.Name()
		g.weighed = p.cpu && write(dir, "cpu.weight", strconv.FormatInt(weight(limits.CPUs), 10)) == nil
		if g.capped = p.memory && limits.Memory > 0 && write(dir, "memory.max", bytes(limits.Memory)) == nil; g.capped {
			_ = write(dir, "memory.swap.max", "0")  // absent where swap is not counted
			_ = write(dir, "memory.oom.group", "1") // the supervisor ends the rest anyway
		}
	}
	if limits.Memory > 0 && !g.capped {
		if g.legacy = create(p.legacy, name); g.legacy != nil {
			_ = write(g.legacy.Name(), "memory.oom_control", "0") // kill, even if the parent would pause
			g.capLegacy(max(limits.Memory, leastAtStart))
		}
	}
	return g
}

func create(parent, name string) *os.File {
	if parent == "" {
		return nil
	}
	path := filepath.Join(parent, prefix+name)
	// A worker that starts just now may tidy it away before it is locked.
	for range 3 {
		if err := os.Mkdir(path, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil
		}
		folder, err := lock(path)
		if err == nil && writable(path, "cgroup.procs") {
			return folder
		}
		folder.Close()
	}
	return nil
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

// Kill says why the kernel killed a process for want of memory.
type Kill int

// The causes.
const (
	NoKill   Kill = iota
	AtLimit       // the group's own
	Shortage      // the machine's, or that of a cgroup above
)

// Killed says whether the kernel has killed any of the group's processes.
func (g *Group) Killed() Kill {
	var kills int64
	var reached bool
	switch {
	case g == nil:
	case g.legacy != nil:
		dir := g.legacy.Name()
		kills = counter(read(dir, "memory.oom_control"), "oom_kill")
		reached = kills > 0 && strings.Trim(read(dir, "memory.failcnt")+read(dir, "memory.memsw.failcnt"), "0\n") != ""
	case g.unified != nil:
		dir := g.unified.Name()
		kills = counter(read(dir, "memory.events"), "oom_kill")
		reached = kills > 0 && counter(read(dir, "memory.events.local"), "oom") > 0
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
	return cmp.Or(drop(&g.unified), drop(&g.legacy))
}

func drop(folder **os.File) error {
	if *folder == nil {
		return nil
	}
	defer func() { *folder = nil }()
	return errors.Join(remove((*folder).Name()), (*folder).Close())
}
