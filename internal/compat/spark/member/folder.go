package member

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const folderPrefix = "allot-spark-"

// makeFolder returns a new private folder, which is locked until it is closed. It first removes the
// folders that killed members have left behind, with their secrets and scratch files.
func makeFolder() (*os.File, error) {
	temp, err := filepath.Abs(os.TempDir())
	if err != nil {
		return nil, err
	}
	// The name includes the machine's, since machines may share TMPDIR without seeing each other's locks.
	machine, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	entries, _ := os.ReadDir(temp) // this user may not be allowed to list it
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
		_ = unix.Flock(int(folder.Fd()), unix.LOCK_EX) // where locks fail, removeIfAbandoned cannot get one either
	}
	return folder, err
}

func removeIfAbandoned(path string) {
	folder, err := os.Open(path)
	if err != nil {
		return // the folder is another user's
	}
	defer folder.Close()
	// An empty folder stays, since its member may have just made it and be about to lock it.
	if names, _ := folder.Readdirnames(1); len(names) > 0 && unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
		_ = os.RemoveAll(path) // the next member tries again
	}
}
