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
	if write(path, "cgroup.kill", "1") != nil { // version 1, or Linux before 5.14
		for _, dir := range tree(path) {
			for _, pid := range members(dir) {
				if pid > 0 { // one of another pid namespace shows as zero
					_ = unix.Kill(pid, unix.SIGKILL) // the removal fails if it lives
				}
			}
		}
	}
	return remove(path)
}

// Tidy removes the groups that have neither a process nor a maker any more.
func (p Parent) Tidy() {
	for _, dir := range []string{p.unified, p.legacy} {
		entries, _ := os.ReadDir(dir) // none if there is no such hierarchy
		for _, entry := range entries {
			if path := filepath.Join(dir, entry.Name()); isGroup(path) {
				tidy(path)
			}
		}
	}
}

func tidy(path string) {
	folder, err := lock(path)
	if err != nil {
		return
	}
	defer folder.Close()
	if !slices.ContainsFunc(tree(path), func(dir string) bool { return len(members(dir)) > 0 }) {
		_ = remove(path) // the next worker tries again
	}
}

// isGroup reports whether a path ends in a name that [Parent.New] takes.
func isGroup(path string) bool {
	name, ok := strings.CutPrefix(filepath.Base(path), prefix)
	return ok && len(name) == nameLength && strings.Trim(name, "0123456789abcdef") == ""
}

// lock opens a group's folder as its maker, who alone may remove it while it lives.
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

// remove also takes the groups that a task has made within its own.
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
