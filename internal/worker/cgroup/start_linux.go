package cgroup

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// ForkExec is [syscall.ForkExec] for a process that is in the group from its first instruction.
// attr.Sys must be set.
//
// A fork that fails is not tried again outside the group. The exception is a kernel or a sandbox that
// can start no process at all in a version 2 group. There the process runs without one, unless that is
// its fence, and the Group no longer reports the limits that it has lost.
func (g *Group) ForkExec(path string, args []string, attr *syscall.ProcAttr) (pid int, err error) {
	if g == nil {
		return syscall.ForkExec(path, args, attr)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	leave, err := g.enterLegacy()
	if err != nil {
		return 0, err
	}
	defer leave()
	if g.unified == nil {
		return syscall.ForkExec(path, args, attr)
	}
	attr.Sys.UseCgroupFD, attr.Sys.CgroupFD = true, int(g.unified.Fd())
	pid, err = syscall.ForkExec(path, args, attr)
	if err == nil {
		return pid, nil
	}
	switch refusal := g.tryEntry(); {
	case refusal == nil:
		return 0, err
	case !errors.Is(err, refusal) || !isUnsupported(refusal) || g.filter != nil:
		return 0, fmt.Errorf("%w: %w", ErrEntry, refusal)
	}
	if g.counted == g.unified.Name() {
		g.counted = ""
	}
	_ = drop(&g.unified) // if this fails, the next worker to start removes it
	g.weighed, g.capped = false, g.capped && g.legacy != nil
	attr.Sys.UseCgroupFD = false
	return syscall.ForkExec(path, args, attr)
}

// Start is [exec.Cmd.Start] for a process behind the group's fence. cmd.SysProcAttr must be set. Like an
// ordinary user's task, the process lacks CAP_SYS_ADMIN, to which drivers show more.
func (g *Group) Start(cmd *exec.Cmd) error {
	if g.filter != nil {
		cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(g.unified.Fd())
	}
	started := make(chan error)
	go func() {
		// The thread cannot regain the capability, so it stays locked, and ends with this goroutine.
		runtime.LockOSThread()
		_ = unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_SYS_ADMIN, 0, 0, 0) // a container's root may have neither it nor this right
		leave, err := g.enterLegacy()
		if err == nil {
			err = cmd.Start()
			leave()
		}
		started <- err
	}()
	return <-started
}

// enterLegacy puts the calling thread, which must be locked, in the group's version 1 folders.
func (g *Group) enterLegacy() (leave func(), err error) {
	var entered []*os.File
	leave = func() {
		for _, folder := range slices.Backward(entered) {
			g.leave(folder)
		}
	}
	for _, folder := range []*os.File{g.legacyDevices, g.legacyPids, g.legacy} {
		if folder == nil {
			continue
		}
		// The way out is opened first, since leaving must not fail for want of a descriptor.
		_, err := g.door(filepath.Dir(folder.Name()))
		if err == nil {
			err = g.moveThread(folder.Name())
		}
		if err != nil {
			leave()
			return nil, fmt.Errorf("%w: %w", ErrEntry, err)
		}
		entered = append(entered, folder)
	}
	return leave, nil
}

// tryEntry returns why no process can be born in the version 2 group, or nil if one
// can. The error of a real start does not say whether it is the group's or the program's.
func (g *Group) tryEntry() error {
	const noProgram = os.DevNull + "/none"
	_, err := syscall.ForkExec(noProgram, nil, &syscall.ProcAttr{Sys: &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(g.unified.Fd())}})
	if errors.Is(err, syscall.ENOTDIR) {
		return nil
	}
	return err
}

// isUnsupported picks out the answers of clone3(2) that will never change: those of
// Linux before 5.7, of a sandbox's filter, and of a cgroup that takes no processes of ours.
func isUnsupported(err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	return slices.Contains([]unix.Errno{unix.ENOSYS, unix.E2BIG, unix.EINVAL, unix.EPERM, unix.EACCES, unix.EBADF, unix.EOPNOTSUPP}, errno)
}

// moveThread puts the calling thread in a version 1 group, so that its next child starts there. That is
// far quicker than moving the child, and leaves the child no time outside.
func (g *Group) moveThread(dir string) error {
	const thisThread = "0"
	door, err := g.door(dir)
	if err == nil {
		_, err = door.WriteString(thisThread)
	}
	return err
}

// door returns the file through which a thread enters a version 1 group. It stays open until g is removed.
func (g *Group) door(dir string) (*os.File, error) {
	if g.doors[dir] == nil {
		path := filepath.Join(dir, "tasks")
		fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0) // os.OpenFile would poll it
		if err != nil {
			return nil, &os.PathError{Op: "open", Path: path, Err: err}
		}
		if g.doors == nil {
			g.doors = map[string]*os.File{}
		}
		g.doors[dir] = os.NewFile(uintptr(fd), path)
	}
	return g.doors[dir], nil
}

// leave takes the calling thread out of one of the group's version 1 folders.
func (g *Group) leave(folder *os.File) {
	if err := g.moveThread(filepath.Dir(folder.Name())); err != nil {
		panic(err) // otherwise every later task would be under this one's limit
	}
	if folder == g.legacy && g.Memory < leastAtStart {
		g.capLegacy(g.Memory)
	}
}
