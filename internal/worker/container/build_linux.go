package container

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/protocol/wire"
)

// staging is a folder that every host has and nobody mounts from, over which a container is put together.
const staging = "/proc/fs"

// hostFiles are copied into a container, since it has the host's network and clock.
var hostFiles = []string{"/etc/hosts", "/etc/resolv.conf", "/etc/hostname", "/etc/localtime"}

// mount is a copy of a tree of the host, and the place where it goes.
type mount struct {
	tree   *os.File
	target string
}

// Build makes this process's root a new container. lent has the mounts of c's files and scratch folder,
// or nothing if the process can reach those itself. Build returns the container's root, and its mount
// namespace. While they are open, the container lasts.
//
// It leaves descriptors open if it fails, since the process can only exit then.
func Build(c *wire.Container, lent []*os.File) (handles []*os.File, err error) {
	proc, err := cloneTree("/proc", unix.MountAttr{})
	if err == nil {
		err = stage(c, lent)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnsupported, err)
	}
	mounts, err := cloneBinds(append([]*wire.Bind{{Source: "/dev", Target: "/dev"}, {Source: "/sys", Target: "/sys"}}, c.Binds...))
	if err != nil {
		return nil, err
	}
	copies := map[string][]byte{}
	for _, path := range hostFiles {
		if text, err := os.ReadFile(path); err == nil {
			copies[path] = text
		}
	}
	if err := pivot(staging + "/root"); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnsupported, err)
	}
	// From here on every path is the image's, so no link in it leads to the host.
	if err := furnish(c, copies); err != nil {
		return nil, fmt.Errorf("cannot prepare the image's files: %w", err)
	}
	for _, each := range append([]mount{{proc, "/proc"}}, mounts...) {
		if err := each.attach(); err != nil {
			return nil, fmt.Errorf("cannot mount %s at %s: %w", each.tree.Name(), each.target, err)
		}
	}
	root, rootErr := os.Open("/")
	namespace, err := os.Open("/proc/self/ns/mnt")
	return []*os.File{root, namespace}, cmp.Or(rootErr, err)
}

// stage mounts the overlay, and covers the hidden devices. They are covered where the host has them, so
// that they are hidden in any bind too.
func stage(c *wire.Container, lent []*os.File) error {
	if len(lent) == 0 {
		files, filesErr := Lend(c.Files, true, nil)
		scratch, err := Lend(c.Scratch, false, nil)
		if err := cmp.Or(filesErr, err); err != nil {
			return fmt.Errorf("mounting the image: %w", err)
		}
		lent = []*os.File{files, scratch}
	}
	err := cmp.Or(unix.Mount("allot", staging, "tmpfs", 0, ""), os.Chdir(staging))
	if err != nil {
		return fmt.Errorf("mounting a tmpfs: %w", err)
	}
	err = cmp.Or(mount{lent[0], "files"}.attach(), mount{lent[1], "scratch"}.attach(),
		os.Mkdir("root", 0o700), os.Mkdir("scratch/work", 0o700), os.Mkdir("scratch/changes", 0o755), os.WriteFile("cover", nil, 0))
	if err != nil {
		return err
	}
	// volatile spares the disk a sync as the container ends.
	const options = "lowerdir=files,upperdir=scratch/changes,workdir=scratch/work,userxattr,volatile"
	if err := unix.Mount("image", "root", "overlay", unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		return fmt.Errorf("mounting an overlay on the disk of %s: %w", filepath.Dir(c.Scratch), err)
	}
	for _, path := range c.Hidden {
		if err := unix.Mount("cover", path, "", unix.MS_BIND, ""); err != nil && exists(path) {
			return fmt.Errorf("hiding %s: %w", path, err)
		}
	}
	return nil
}

// cloneBinds returns the binds' mounts, each after those that it lies in.
func cloneBinds(binds []*wire.Bind) (mounts []mount, _ error) {
	for _, bind := range binds {
		var attr unix.MountAttr
		if bind.ReadOnly {
			attr.Attr_set = unix.MOUNT_ATTR_RDONLY
		}
		if tree, err := cloneTree(bind.Source, attr); err == nil {
			mounts = append(mounts, mount{tree, filepath.Clean(bind.Target)})
		} else if !bind.Optional {
			return nil, fmt.Errorf("cannot mount %s: %w", bind.Source, err)
		}
	}
	slices.SortStableFunc(mounts, func(a, b mount) int { return strings.Count(a.target, "/") - strings.Count(b.target, "/") })
	return mounts, nil
}

// pivot makes a mount the root, and lets go of all the host's.
func pivot(root string) error {
	if err := os.Chdir(root); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return os.NewSyscallError("pivot_root", err)
	}
	return cmp.Or(os.NewSyscallError("umount", unix.Unmount(".", unix.MNT_DETACH)), os.Chdir("/"))
}

// attach mounts the tree, and makes its target first if that is missing. It removes nothing, since the
// target may lie in a folder of the host.
func (m mount) attach() error {
	defer m.tree.Close()
	info, err := m.tree.Stat()
	switch {
	case err != nil, exists(m.target):
	case info.IsDir():
		err = makeFolder(m.target, 0o755)
	default:
		path := destination(m.target)
		err = cmp.Or(makeFolder(filepath.Dir(path), 0o755), unix.Mknod(path, unix.S_IFREG|0o644, 0))
	}
	if err != nil {
		return err
	}
	err = unix.MoveMount(int(m.tree.Fd()), "", unix.AT_FDCWD, m.target, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)
	if errors.Is(err, unix.EINVAL) {
		return errors.New("one is a folder, and the other is not")
	}
	return err
}

// makeFolder makes the folders that path needs in order to lead to one.
func makeFolder(path string, mode fs.FileMode) error { return os.MkdirAll(destination(path), mode) }

// destination follows the links in a path, also those that lead to nothing yet. A link of the host, such as
// from a project to its data, mostly does that in a container.
func destination(path string) string {
	const maxLinks = 40 // as in Linux, which then reports the loop
	at := "."
	if filepath.IsAbs(path) {
		at = "/"
	}
	for links := 0; path != ""; {
		var name string
		name, path, _ = strings.Cut(path, "/")
		next := filepath.Join(at, name)
		target, err := os.Readlink(next)
		if err != nil || links == maxLinks {
			at = next
			continue
		}
		path, links = target+"/"+path, links+1
		if filepath.IsAbs(target) {
			at = "/"
		}
	}
	return at
}

// furnish adds what an image cannot know: the host's files, the user, and the names of the driver.
func furnish(c *wire.Container, copies map[string][]byte) error {
	err := errors.Join(makeFolder("/tmp", 0o700), os.Chmod("/tmp", 0o777|fs.ModeSticky), addUser(c.User, c.Home))
	_ = makeFolder(c.Home, 0o700) // a user may have none, or one such as /dev/null
	for path, text := range copies {
		err = errors.Join(err, replaceFile(path, text))
	}
	// A library is also linked where the loader always looks, since scripts overwrite LD_LIBRARY_PATH.
	system := firstWith("/", systemLibraryDirs, ".")
	for name, file := range c.Libraries {
		if name != file {
			err = errors.Join(err, replaceLink(filepath.Join(LibraryDir, name), file))
		}
		if system != "" {
			err = errors.Join(err, replaceLink(filepath.Join(system, name), filepath.Join(LibraryDir, file)))
		}
	}
	return err
}

// addUser puts the user ahead of the image's own, which may have the same id.
func addUser(name, home string) error {
	users, _ := os.ReadFile("/etc/passwd") // the smallest images have neither file
	groups, _ := os.ReadFile("/etc/group")
	shell := "/bin/sh"
	if exists("/bin/bash") {
		shell = "/bin/bash"
	}
	user := fmt.Appendf(nil, "%s:x:%d:%d::%s:%s\n", name, os.Geteuid(), os.Getegid(), home, shell)
	err := replaceFile("/etc/passwd", append(user, users...))
	if id := fmt.Sprintf(":%d:", os.Getegid()); !strings.Contains(string(groups), id) {
		err = errors.Join(err, replaceFile("/etc/group", append([]byte(name+":x"+id+"\n"), groups...)))
	}
	return err
}

// vacate makes room for a new file at path.
func vacate(path string) error {
	_ = os.Remove(path) // whatever stays makes the creation fail
	return makeFolder(filepath.Dir(path), 0o755)
}

func replaceFile(path string, content []byte) error {
	return cmp.Or(vacate(path), os.WriteFile(path, content, 0o644))
}

func replaceLink(path, target string) error { return cmp.Or(vacate(path), os.Symlink(target, path)) }
