package container

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Isolate has a process start in a user and a mount namespace of its own, with the powers there that
// Build and Enter need. It is to run as user or, if that is nil, as this process does.
//
// Only that user's id is mapped, so the power to pass over permissions, which an overlay needs, reaches
// no file of anyone else. Root's own processes keep all ids.
func Isolate(attr *syscall.SysProcAttr, user *syscall.Credential) {
	attr.Cloneflags |= unix.CLONE_NEWUSER | unix.CLONE_NEWNS
	attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SYS_CHROOT, unix.CAP_DAC_OVERRIDE}
	attr.UidMappings, attr.GidMappings = mapOne(os.Geteuid(), os.Geteuid()), mapOne(os.Getegid(), os.Getegid())
	if os.Geteuid() != 0 {
		return
	}
	attr.GidMappings, attr.GidMappingsEnableSetgroups = mapAll("/proc/self/gid_map"), true
	if user == nil {
		attr.UidMappings = mapAll("/proc/self/uid_map")
	} else {
		attr.UidMappings = mapOne(int(user.Uid), int(user.Uid))
	}
}

func mapOne(inside, outside int) []syscall.SysProcIDMap {
	return []syscall.SysProcIDMap{{ContainerID: inside, HostID: outside, Size: 1}}
}

// mapAll maps each id that this process's namespace has to itself.
func mapAll(ownMap string) (all []syscall.SysProcIDMap) {
	text, _ := os.ReadFile(ownMap) // a kernel without the file refuses the namespace
	for line := range strings.Lines(string(text)) {
		var first, outside, count int
		if _, err := fmt.Sscan(line, &first, &outside, &count); err == nil {
			all = append(all, syscall.SysProcIDMap{ContainerID: first, HostID: first, Size: count})
		}
	}
	return all
}

// Seal takes from the calling thread, and from the program that it runs, the powers that Isolate gave, and
// any way to gain others. The caller must stay on its thread.
func Seal() error {
	err := errors.Join(
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
		unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0),
		unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0), // only the first thread has had it
	)
	if err == nil && os.Geteuid() != 0 {
		var none [2]unix.CapUserData
		err = unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0])
	}
	return err
}

// NewOwnerMap returns a map for Lend, under which this process's files seem to be a user's. The kernel
// keeps such a map only in a user namespace, and makes a namespace only for a process. So NewOwnerMap
// starts this program with args, and kills it at once. Under those it must wait for its stdin.
func NewOwnerMap(user *syscall.Credential, args []string) (*os.File, error) {
	stdin, silent, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer stdin.Close()
	defer silent.Close()
	holder, err := os.StartProcess("/proc/self/exe", args, &os.ProcAttr{Files: []*os.File{stdin}, Sys: &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWUSER, UidMappings: mapOne(os.Geteuid(), int(user.Uid)), GidMappings: mapOne(os.Getegid(), int(user.Gid)),
	}})
	if err != nil {
		return nil, err
	}
	defer holder.Wait() //nolint:errcheck // a subreaper may have been quicker
	defer holder.Kill() //nolint:errcheck // it also ends with its stdin
	return os.Open(fmt.Sprintf("/proc/%d/ns/user", holder.Pid))
}

// CanRemap reports whether the files in dir can be lent under an owner map. An overlay takes them since
// Linux 5.19, and some file systems never give them.
func CanRemap(dir string, owners *os.File) bool {
	var system unix.Utsname
	var major, minor int
	_ = unix.Uname(&system) // cannot fail
	if _, err := fmt.Sscanf(unix.ByteSliceToString(system.Release[:]), "%d.%d", &major, &minor); err != nil || major*1000+minor < 5019 {
		return false
	}
	tree, err := Lend(dir, true, owners)
	tree.Close() // does nothing if it is nil
	return err == nil
}

// Lend returns a mount of a folder, for a process that could not reach it by its path. It is for root.
// owners may be nil.
func Lend(dir string, readOnly bool, owners *os.File) (*os.File, error) {
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV, Propagation: unix.MS_PRIVATE}
	if readOnly {
		attr.Attr_set |= unix.MOUNT_ATTR_RDONLY
	}
	if owners != nil {
		attr.Attr_set, attr.Userns_fd = attr.Attr_set|unix.MOUNT_ATTR_IDMAP, uint64(owners.Fd())
	}
	return cloneTree(dir, attr)
}

// cloneTree returns a copy of the mounts at and below path, which is attached nowhere.
func cloneTree(path string, attr unix.MountAttr) (*os.File, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return nil, err
	}
	if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attr); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

// Enter makes the root of a container, as Build returned it, this process's. A program with several
// threads, as all in Go are, cannot join the container's own namespaces.
func Enter(root *os.File) error {
	if err := root.Chdir(); err != nil {
		return err
	}
	return os.NewSyscallError("chroot", unix.Chroot("."))
}
