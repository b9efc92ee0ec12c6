package cgroup

import (
	"path/filepath"
	"runtime"
	"syscall"
)

// ForkExec is [syscall.ForkExec] for a process that is in the group from its first
// instruction. Where the kernel refuses that, it runs all the same, and the group
// no longer claims to hold what it cannot. attr.Sys must be set.
func (g *Group) ForkExec(path string, args []string, attr *syscall.ProcAttr) (pid int, err error) {
	if g == nil {
		return syscall.ForkExec(path, args, attr)
	}
	if g.legacy != nil {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer g.visit()()
	}
	if g.unified == nil {
		return syscall.ForkExec(path, args, attr)
	}
	attr.Sys.UseCgroupFD, attr.Sys.CgroupFD = true, int(g.unified.Fd())
	if pid, err = syscall.ForkExec(path, args, attr); err == nil {
		return pid, nil
	}
	// The error does not say whether it is the program's, or that of a kernel or a
	// sandbox without clone3.
	attr.Sys.UseCgroupFD = false
	if pid, err = syscall.ForkExec(path, args, attr); err == nil {
		_ = drop(&g.unified) // a worker that starts tidies up
		g.weighed, g.capped = false, g.capped && g.legacy != nil
	}
	return pid, err
}

// visit puts the calling thread in the version 1 group, where its child is then born.
// That is far quicker than to move the child, and leaves it no time outside.
func (g *Group) visit() (leave func()) {
	const thisThread = "0"
	dir := g.legacy.Name()
	if write(dir, "tasks", thisThread) != nil {
		g.capped = false
		return func() {}
	}
	return func() {
		if err := write(filepath.Dir(dir), "tasks", thisThread); err != nil {
			panic(err) // to go on would be to hold every later task to this one's limit
		}
		if g.Memory < leastAtStart {
			g.capLegacy(g.Memory)
		}
	}
}
