package cgroup

import (
	"cmp"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/allot/allot/internal/model/resource"
)

// Ceiling is the most that a process's cgroups let it use. Zero is no limit.
type Ceiling struct {
	CPUs   resource.Amount
	Memory resource.MiB
}

// OwnCeiling returns the tightest limits of the calling process's cgroups, and of those above them.
func OwnCeiling() Ceiling { return ceilingOf(read("/proc/self/mountinfo"), read("/proc/self/cgroup")) }

func ceilingOf(mountinfo, membership string) (c Ceiling) {
	for _, controller := range []string{"", "cpu", "memory"} {
		c.climb(ancestry(folderOf(mountinfo, membership, controller)))
	}
	return c
}

// Ancestry lists the folders whose limits on a controller bind the calling process,
// from its own cgroup upwards, in either version.
func Ancestry(controller string) []string {
	mountinfo, membership := read("/proc/self/mountinfo"), read("/proc/self/cgroup")
	return ancestry(cmp.Or(folderOf(mountinfo, membership, controller), folderOf(mountinfo, membership, "")))
}

// ancestry lists a cgroup and those above it, up to the top of its mount.
func ancestry(dir string) (dirs []string) {
	for ; dir != "" && dir != "/" && inHierarchy(dir); dir = filepath.Dir(dir) {
		dirs = append(dirs, dir)
	}
	return dirs
}

// climb tightens c to the limits in some cgroups, of either version.
func (c *Ceiling) climb(dirs []string) {
	for _, dir := range dirs {
		quota, period, _ := strings.Cut(read(dir, "cpu.max")+read(dir, "cpu.cfs_quota_us")+" "+read(dir, "cpu.cfs_period_us"), " ")
		if quota, period := positive(quota), positive(period); quota > 0 && period > 0 && quota/period < int64(resource.MaxNodeCPUs.Wholes()) {
			tighten(&c.CPUs, resource.Amount(quota*1000/period)*(resource.One/1000))
		}
		if limit := positive(read(dir, "memory.max") + read(dir, "memory.limit_in_bytes")); limit>>20 <= int64(resource.MaxNodeMemory) {
			tighten(&c.Memory, resource.MiB(limit>>20))
		}
	}
}

func inHierarchy(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, "cgroup.procs"))
	return err == nil
}

// positive returns zero for "max" and -1, which mean no limit.
func positive(text string) int64 {
	n, _ := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	return max(n, 0)
}

func tighten[N ~int64](limit *N, to N) {
	if to > 0 && (*limit == 0 || to < *limit) {
		*limit = to
	}
}
