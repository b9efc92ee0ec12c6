package member

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const folderPrefix = "allot-spark-"

// makeFolder returns a new private folder, which is locked until it is closed. It
// first removes those of members that were killed, with their secrets and scratch files.
func makeFolder() (*os.File, error) {
	temp, err := filepath.Abs(os.TempDir())
	if err != nil {
		return nil, err
	}
	// Machines may share TMPDIR, and need not see each other's locks.
	machine, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	entries, _ := os.ReadDir(temp) // it may be closed to listing
	for _, entry := range entries {
		rest, ours := strings.CutPrefix(entry.Name(), folderPrefix)
		if _, maker, _ := strings.Cut(rest, "-"); ours && maker == machine && entry.IsDir() {
			removeIfAbandoned(filepath.Join(temp, entry.Name()))
		}
	}
	path, err := os.MkdirTemp(temp, folderPrefix+"*-"+machine)
	if err != nil {
		return nil, err
	}
	folder, err := os.Open(path)
	if err == nil {
		_ = unix.Flock(int(folder.Fd()), unix.LOCK_EX) // where this fails, so does a remover's lock
	}
	return folder, err
}

func removeIfAbandoned(path string) {
	folder, err := os.Open(path)
	if err != nil {
		return // it is another user's
	}
	defer folder.Close()
	// An empty one may be about to be locked.
	if names, _ := folder.Readdirnames(1); len(names) > 0 && unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
		_ = os.RemoveAll(path) // the next member tries again
	}
}
