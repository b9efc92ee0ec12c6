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
	for name := range strings.FieldsSeq(read(dir, "cgroup.controllers")) {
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
	if isRoot := read(dir, "cgroup.type") == ""; !isRoot {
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
