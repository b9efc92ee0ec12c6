package cgroup

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Grant says which limits a worker's cgroups can enforce.
type Grant struct {
	CPU, Memory, Pids bool
	// Unified says that the machine's controllers are in version 2, and Own that the worker may arrange its cgroup there.
	Unified, Own bool
}

// Inspect returns the grant of a worker that runs as uid, and changes nothing. For the
// calling process it returns what [Prepare] would get.
func Inspect(pid, uid int) Grant {
	mountinfo, membership := read("/proc/self/mountinfo"), read(fmt.Sprintf("/proc/%d/cgroup", pid))
	unified, legacy := locate(mountinfo, membership)
	g := Grant{Unified: unified != "" && legacy == ""}
	isRoot := unified != "" && read(unified, "cgroup.type") == ""
	var controllers string
	switch {
	case filepath.Base(unified) == prefix+workerLeaf:
		g.Own, controllers = true, read(filepath.Dir(unified), "cgroup.subtree_control")
	case pid == os.Getpid() && writable(unified, "cgroup.procs") && delegated(unified):
		_, err := ownMembers(unified)
		g.Own, controllers = err == nil || isRoot, read(unified, "cgroup.controllers")
	case isRoot:
		g.Own, controllers = uid == 0, read(unified, "cgroup.subtree_control")
	}
	has := func(controller string) bool {
		dir := folderOf(mountinfo, membership, controller)
		inLegacy := controller != "cpu" && uid == 0 && dir != "" && (os.Geteuid() != 0 || writable(dir, "tasks"))
		return inLegacy || g.Own && slices.Contains(strings.Fields(controllers), controller)
	}
	g.CPU, g.Memory, g.Pids = has("cpu"), has("memory"), has("pids")
	return g
}
