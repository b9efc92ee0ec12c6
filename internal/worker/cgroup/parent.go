// Package cgroup limits attempts' CPU weight, memory, pids and devices with Linux's control groups. It
// makes groups only below the calling process's own, and does without whatever it may not have.
//
// Version 2 ("unified") gives a weight, both limits and a sure way to find every process, as far as its
// controllers reach. Version 1 ("legacy") is used only for memory, pids and devices.
package cgroup

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/worker/proc"
)

const (
	prefix = "allot-"
	// workerLeaf names the cgroup to which allot's own processes move. See [Prepare].
	workerLeaf = "worker"
)

// Parent is where this process may make groups. A folder's name is empty if it may make none there.
type Parent struct {
	unified           string // version 2
	cpu, memory, pids bool   // the controllers that unified gives its children
	legacy            string // version 1's memory hierarchy
	legacyPids        string // version 1's pids hierarchy
	legacyDevices     string // version 1's devices hierarchy
}

// Find looks at the calling process's cgroups, and changes nothing.
func Find() Parent {
	mountinfo, membership := proc.ReadFile("/proc/self/mountinfo"), proc.ReadFile("/proc/self/cgroup")
	unified, legacy := locate(mountinfo, membership)
	if filepath.Base(unified) == prefix+workerLeaf {
		unified = filepath.Dir(unified)
	}
	var p Parent
	if writable(unified, "cgroup.procs") {
		enabled := strings.Fields(proc.ReadFile(unified, "cgroup.subtree_control"))
		p = Parent{unified: unified, cpu: slices.Contains(enabled, "cpu"), memory: slices.Contains(enabled, "memory")}
		p.pids = slices.Contains(enabled, "pids")
	}
	if writable(legacy, "tasks") {
		p.legacy = legacy
	}
	if dir := folderOf(mountinfo, membership, "pids"); dir != legacy && writable(dir, "tasks") {
		p.legacyPids = dir
	}
	if dir := folderOf(mountinfo, membership, "devices"); dir != legacy && dir != p.legacyPids && writable(dir, "tasks") {
		p.legacyDevices = dir
	}
	return p
}

// WeighsCPUs reports whether its groups have a CPU weight.
func (p Parent) WeighsCPUs() bool { return p.cpu }

// LimitsMemory reports whether its groups can have a memory limit.
func (p Parent) LimitsMemory() bool { return p.memory || p.legacy != "" }

// LimitsPids reports whether its groups can have a limit on processes and threads.
func (p Parent) LimitsPids() bool { return p.pids || p.legacyPids != "" }

// Paths lists the folders that a group of this name may have.
func (p Parent) Paths(name string) (paths []string) {
	for _, dir := range p.folders() {
		paths = append(paths, filepath.Join(dir, prefix+name))
	}
	return paths
}

func (p Parent) folders() []string {
	return slices.DeleteFunc([]string{p.unified, p.legacyDevices, p.legacyPids, p.legacy}, func(dir string) bool { return dir == "" })
}

// locate returns the folders of a process's cgroups, given its files mountinfo and cgroup.
func locate(mountinfo, membership string) (unified, legacy string) {
	return folderOf(mountinfo, membership, ""), folderOf(mountinfo, membership, "memory")
}

// folderOf returns the folder of a process's cgroup for a controller of version 1, or in version 2 if
// controller is empty.
func folderOf(mountinfo, membership, controller string) (dir string) {
	for line := range strings.Lines(membership) {
		switch fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); {
		case len(fields) < 3:
		case controller == "" && fields[0] == "0":
			dir = mounted(mountinfo, "cgroup2", "rw", fields[2])
		case controller != "" && slices.Contains(strings.Split(fields[1], ","), controller):
			dir = mounted(mountinfo, "cgroup", controller, fields[2])
		}
	}
	return dir
}

// mounted returns the folder of a cgroup under the last mount that has the given kind and option.
func mounted(mountinfo, kind, option, group string) (dir string) {
	if slices.Contains(strings.Split(group, "/"), "..") { // outside this cgroup namespace
		return ""
	}
	for line := range strings.Lines(mountinfo) {
		before, after, _ := strings.Cut(line, " - ")
		mount, system := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(system) < 3 || system[0] != kind || !slices.Contains(strings.Split(system[2], ","), option) {
			continue
		}
		// A container may see only a part of the hierarchy.
		if below, err := filepath.Rel(unescape(mount[3]), group); err == nil && filepath.IsLocal(below) {
			dir = filepath.Join(unescape(mount[4]), below)
		}
	}
	return dir
}

// unescape undoes the escapes in mountinfo's paths.
func unescape(path string) string {
	return strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace(path)
}

func writable(dir, file string) bool {
	return dir != "" && unix.Access(dir, unix.W_OK) == nil && unix.Access(filepath.Join(dir, file), unix.W_OK) == nil
}

func write(dir, file, value string) error {
	fd, err := unix.Open(filepath.Join(dir, file), unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(fd, []byte(value))
		unix.Close(fd)
	}
	if err != nil {
		return &os.PathError{Op: "write", Path: filepath.Join(dir, file), Err: err}
	}
	return nil
}

func members(dir string) []int { return proc.Ints(strings.Fields(proc.ReadFile(dir, "cgroup.procs"))) }
