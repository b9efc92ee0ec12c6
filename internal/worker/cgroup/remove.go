package cgroup

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Destroy kills every process of the group at one of [Parent.Paths], and removes it.
// It fails until they are all gone, so call it again.
func Destroy(path string) error {
	if !isGroup(path) {
		return nil
	}
	kill(path)
	return remove(path)
}

// kill sends SIGKILL to a group's processes. Where it can, it first keeps them from forking.
func kill(path string) {
	if write(path, "cgroup.kill", "1") == nil { // not in version 1, or Linux before 5.14
		return
	}
	_ = write(path, "pids.max", "0") // this hierarchy may not count pids
	for _, dir := range tree(path) {
		for _, pid := range members(dir) {
			if pid > 0 && pid != os.Getpid() { // a process of another pid namespace shows as zero
				_ = unix.Kill(pid, unix.SIGKILL) // the removal fails if it lives
			}
		}
	}
}

// Tidy destroys the groups whose supervisors have died, whichever worker's they were. Their attempts
// are lost, so no process in them may keep running.
func (p Parent) Tidy() {
	for _, dir := range p.folders() {
		entries, _ := os.ReadDir(dir) // the next worker tries again
		for _, entry := range entries {
			path := filepath.Join(dir, entry.Name())
			if !isGroup(path) {
				continue
			}
			if folder, err := lock(path); err == nil {
				_ = Destroy(path) // if its processes are still dying, the next worker removes it
				folder.Close()
			}
		}
	}
}

// isGroup reports whether a path ends in a name that [Parent.New] takes.
func isGroup(path string) bool {
	name, ok := strings.CutPrefix(filepath.Base(path), prefix)
	return ok && len(name) == nameLength && strings.Trim(name, "0123456789abcdef") == ""
}

// lock opens and locks a group's folder. A supervisor keeps that lock while it lives, which keeps Tidy
// from destroying the group.
func lock(path string) (*os.File, error) {
	folder, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		folder.Close()
		return nil, err
	}
	return folder, nil
}

// remove removes a group, with any groups that a task has made within it.
func remove(path string) error {
	if unix.Rmdir(path) == nil {
		return nil
	}
	for _, dir := range slices.Backward(tree(path)) {
		if err := unix.Rmdir(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return &os.PathError{Op: "remove", Path: dir, Err: err}
		}
	}
	return nil
}

// tree lists a group and those within it, parents first.
func tree(path string) (dirs []string) {
	_ = filepath.WalkDir(path, func(dir string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, dir)
		}
		return nil // what has gone needs no visit
	})
	return dirs
}
