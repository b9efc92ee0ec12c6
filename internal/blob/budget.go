package blob

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/allot/allot/internal/job"
)

const (
	// blockSize is the least that a file takes on most disks.
	blockSize = 4 << 10
	// maxReserve is the free space that output never takes, so that a database on
	// the same disk can still record a cancel. On a small disk it is a quarter.
	maxReserve = 64 << 20
	// checkEvery is how much an appender writes between two looks at the free space.
	checkEvery = 256 << 10
)

// CheckReserve returns an error if the disk that holds path has no room for output or snapshots.
func CheckReserve(path string) error {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(path, &disk); errors.Is(err, fs.ErrNotExist) && filepath.Dir(path) != path {
		return CheckReserve(filepath.Dir(path))
	} else if err != nil {
		return &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	unit := uint64(disk.Bsize)
	if reserve := min(maxReserve, disk.Blocks*unit/4); disk.Bavail*unit < reserve {
		return fmt.Errorf("the disk is nearly full, and its last %d MiB are kept for other things", reserve>>20)
	}
	return nil
}

// usage is what one log takes on disk.
type usage struct {
	id      job.AttemptID
	bytes   int64
	written int64 // when last, in nanoseconds
}

// Trim returns the bytes that the logs take. If that was more than budget, it has
// first removed whole logs until a tenth of it is free: those of ended attempts
// before those of running ones, and among each the longest silent first.
func (f Folder) Trim(ctx context.Context, budget int64, running func(job.AttemptID) bool) (total int64, err error) {
	logs, err := f.measure(ctx)
	var ended, live []usage
	for _, log := range logs {
		if total += log.bytes; running(log.id) {
			live = append(live, log)
		} else {
			ended = append(ended, log)
		}
	}
	if err != nil || total <= budget {
		return total, err
	}
	for _, log := range slices.Concat(ended, live) {
		if total <= budget-budget/10 || ctx.Err() != nil {
			break
		}
		if failure := f.Remove(log.id); failure != nil {
			err = cmp.Or(err, failure)
		} else {
			total -= log.bytes
		}
	}
	return total, err
}

// measure returns every log, the longest silent first.
func (f Folder) measure(ctx context.Context) (logs []usage, err error) {
	positions := map[job.AttemptID]int{}
	err = fs.WalkDir(os.DirFS(f.Path), ".", func(path string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil && !entry.IsDir() {
			info, err = entry.Info()
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if id, isLog := attemptOf(path); isLog && info != nil {
			if _, seen := positions[id]; !seen {
				positions[id], logs = len(logs), append(logs, usage{id: id})
			}
			log := &logs[positions[id]]
			log.bytes += (info.Size() + blockSize - 1) / blockSize * blockSize
			log.written = max(log.written, info.ModTime().UnixNano())
		}
		return ctx.Err()
	})
	slices.SortFunc(logs, func(a, b usage) int { return cmp.Or(cmp.Compare(a.written, b.written), cmp.Compare(a.id, b.id)) })
	return logs, err
}

// attemptOf reads the path of a segment within its Folder.
func attemptOf(path string) (job.AttemptID, bool) {
	_, name, _ := strings.Cut(path, "/")
	name, _, _ = strings.Cut(name, moreSuffix+"/")
	id, err := strconv.ParseInt(name, 10, 64)
	return job.AttemptID(id), err == nil
}
