package tasklog

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"syscall"
)

const (
	// blockSize is the least that a file takes on most disks.
	blockSize = 4 << 10
	// maxReserve is the free space that output never takes, so that a database on the same disk can still
	// record a cancel. On a small disk the reserve is a quarter of its size.
	maxReserve = 64 << 20
	// checkEvery is how many bytes an appender writes between two checks of the free space.
	checkEvery = 256 << 10
)

// CheckReserve returns an error if the disk that holds path has no room for output or snapshots.
func CheckReserve(path string) error {
	size, free, err := diskOf(path)
	if reserve := min(maxReserve, size/4); free < reserve {
		return fmt.Errorf("the disk is nearly full, and its last %d MiB are kept for other things", reserve>>20)
	}
	return err
}

// DefaultBudget returns the usual budget, or a quarter of the disk that holds path if that is less.
// With a budget larger than the disk, whoever wrote first could fill the disk.
func DefaultBudget(path string, usual int64) int64 {
	if size, _, err := diskOf(path); err == nil && size > 0 {
		return min(usual, size/4)
	}
	return usual
}

// diskOf measures the disk that holds path. If path does not exist yet, it measures the disk of the
// nearest folder above it.
func diskOf(path string) (size, free int64, err error) {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(path, &disk); errors.Is(err, fs.ErrNotExist) && filepath.Dir(path) != path {
		return diskOf(filepath.Dir(path))
	} else if err != nil {
		return 0, 0, &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	unit := uint64(disk.Bsize)
	return int64(disk.Blocks * unit), int64(disk.Bavail * unit), nil
}

// inBlocks returns what a file of so many bytes takes on disk.
func inBlocks(size int64) int64 { return (size + blockSize - 1) / blockSize * blockSize }
