package image

import (
	"os"

	"golang.org/x/sys/unix"
)

// syncDisk writes out all that is pending on the file system that holds path. For an image's many small
// files that is far quicker than syncing each.
func syncDisk(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	defer folder.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(folder.Fd())))
}
