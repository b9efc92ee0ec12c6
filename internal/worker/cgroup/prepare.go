package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/worker/proc"
)

// Prepare readies a worker's cgroup for its supervisors' groups, and destroys the groups that killed
// supervisors have left. Its error says why a controller is unavailable.
//
// Version 2 gives controllers only to the children of a cgroup that has no processes of its own. So if
// all of the cgroup's processes are allot's, Prepare moves them to a leaf.
func Prepare() (Parent, error) {
	p := Find()
	p.Tidy()
	if p.unified == "" {
		return p, errors.New("the worker may not write to its cgroup")
	}
	var err error
	if !p.cpu || !p.memory || !p.LimitsPids() {
		err = enableControllers(p.unified)
	}
	p = Find()
	if p.memory {
		// Kubernetes has the kernel kill a whole container when its memory runs out. Now that each attempt
		// has a group within the container, killing one attempt is enough.
		_ = write(p.unified, "memory.oom.group", "0") // the root has no such file
	}
	return p, err
}

func enableControllers(dir string) error {
	var wanted []string
	for name := range strings.FieldsSeq(proc.ReadFile(dir, "cgroup.controllers")) {
		if name == "cpu" || name == "memory" || name == "pids" {
			wanted = append(wanted, "+"+name)
		}
	}
	switch {
	case len(wanted) == 0:
		return fmt.Errorf("%s has no cpu, memory or pids controller", dir)
	case !delegated(dir):
		return fmt.Errorf("systemd has not delegated %s to the worker", dir)
	}
	if isRoot := proc.ReadFile(dir, "cgroup.type") == ""; !isRoot {
		if err := vacate(dir); err != nil {
			return err
		}
	}
	return write(dir, "cgroup.subtree_control", strings.Join(wanted, " "))
}

// delegated reports whether this process may rearrange a cgroup that it can write to. Root can write to
// them all, but systemd could not restart a unit that was rearranged without delegation.
func delegated(dir string) bool {
	if _, err := os.Stat("/run/systemd/system"); err != nil || os.Geteuid() != 0 {
		return true
	}
	return slices.ContainsFunc([]string{"trusted.delegate", "user.delegate"}, func(mark string) bool {
		_, err := unix.Getxattr(dir, mark, nil)
		return err == nil
	})
}

// ownMembers returns the processes of a cgroup, and fails unless all of them are allot's.
func ownMembers(dir string) ([]int, error) {
	self, err := os.Stat("/proc/self/exe")
	if err != nil {
		return nil, err
	}
	pids := members(dir)
	for _, pid := range pids {
		if program, err := os.Stat(fmt.Sprintf("/proc/%d/exe", pid)); pid == 0 || !errors.Is(err, fs.ErrNotExist) && !os.SameFile(self, program) {
			return nil, fmt.Errorf("the worker shares %s with other programs", dir)
		}
	}
	return pids, nil
}

func vacate(dir string) error {
	pids, err := ownMembers(dir)
	if err != nil {
		return err
	}
	leaf := filepath.Join(dir, prefix+workerLeaf)
	if err := os.MkdirAll(leaf, 0o755); err != nil {
		return err
	}
	for _, pid := range pids {
		if err := write(leaf, "cgroup.procs", strconv.Itoa(pid)); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}

// Grant says which limits a worker's cgroups can enforce.
type Grant struct {
	CPU, Memory, Pids bool
	// Unified says that the machine's controllers are in version 2, and Own that the worker may arrange its cgroup there.
	Unified, Own bool
}

// Inspect returns the grant of a worker that runs as uid, and changes nothing. For the
// calling process it returns what [Prepare] would get.
func Inspect(pid, uid int) Grant {
	mountinfo, membership := proc.ReadFile("/proc/self/mountinfo"), proc.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	unified, legacy := locate(mountinfo, membership)
	g := Grant{Unified: unified != "" && legacy == ""}
	isRoot := unified != "" && proc.ReadFile(unified, "cgroup.type") == ""
	var controllers string
	switch {
	case filepath.Base(unified) == prefix+workerLeaf:
		g.Own, controllers = true, proc.ReadFile(filepath.Dir(unified), "cgroup.subtree_control")
	case pid == os.Getpid() && writable(unified, "cgroup.procs") && delegated(unified):
		_, err := ownMembers(unified)
		g.Own, controllers = err == nil || isRoot, proc.ReadFile(unified, "cgroup.controllers")
	case isRoot:
		g.Own, controllers = uid == 0, proc.ReadFile(unified, "cgroup.subtree_control")
	}
	has := func(controller string) bool {
		dir := folderOf(mountinfo, membership, controller)
		inLegacy := controller != "cpu" && uid == 0 && dir != "" && (os.Geteuid() != 0 || writable(dir, "tasks"))
		return inLegacy || g.Own && slices.Contains(strings.Fields(controllers), controller)
	}
	g.CPU, g.Memory, g.Pids = has("cpu"), has("memory"), has("pids")
	return g
}
