package cgroup

import (
	"cmp"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/worker/proc"
)

// Ceiling is the most that a process's cgroups let it use. Zero is no limit.
type Ceiling struct {
	CPUs   resource.Amount
	Memory resource.MiB
}

// OwnCeiling returns the tightest limits of the calling process's cgroups, and of those above them.
func OwnCeiling() Ceiling {
	return ceilingOf(proc.ReadFile("/proc/self/mountinfo"), proc.ReadFile("/proc/self/cgroup"))
}

func ceilingOf(mountinfo, membership string) (c Ceiling) {
	var dirs []string
	for _, controller := range []string{"", "cpu", "memory"} {
		dirs = append(dirs, ancestry(folderOf(mountinfo, membership, controller))...)
	}
	for _, dir := range dirs {
		// Version 2 has both numbers in cpu.max, and version 1 has a file for each.
		text := proc.ReadFile(dir, "cpu.max") + proc.ReadFile(dir, "cpu.cfs_quota_us") + " " + proc.ReadFile(dir, "cpu.cfs_period_us")
		first, second, _ := strings.Cut(text, " ")
		quota, period := proc.Number(first), proc.Number(second)
		if quota > 0 && period > 0 && quota/period < int64(resource.MaxNodeCPUs.Wholes()) {
			c.CPUs = Tighter(c.CPUs, resource.Amount(quota*1000/period)*(resource.One/1000))
		}
		limit := proc.Number(proc.ReadFile(dir, "memory.max") + proc.ReadFile(dir, "memory.limit_in_bytes"))
		if limit>>20 <= int64(resource.MaxNodeMemory) {
			c.Memory = Tighter(c.Memory, resource.MiB(limit>>20))
		}
	}
	return c
}

// Ancestry lists the folders whose limits on a controller bind the calling process,
// from its own cgroup upwards, in either version.
func Ancestry(controller string) []string {
	mountinfo, membership := proc.ReadFile("/proc/self/mountinfo"), proc.ReadFile("/proc/self/cgroup")
	return ancestry(cmp.Or(folderOf(mountinfo, membership, controller), folderOf(mountinfo, membership, "")))
}

// ancestry lists a cgroup and those above it, up to the top of its mount.
func ancestry(dir string) (dirs []string) {
	for ; dir != "" && dir != "/" && inHierarchy(dir); dir = filepath.Dir(dir) {
		dirs = append(dirs, dir)
	}
	return dirs
}

func inHierarchy(dir string) bool {
	return unix.Access(filepath.Join(dir, "cgroup.procs"), unix.F_OK) == nil
}

// Tighter returns the lower of two limits, where zero means no limit.
func Tighter[N ~int64](a, b N) N {
	if a <= 0 || b <= 0 {
		return max(a, b)
	}
	return min(a, b)
}
