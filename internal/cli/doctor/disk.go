package doctor

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/files/home"
)

// A folder with less than fullBytes or fullInodes free counts as full, and one with less than lowBytes
// gets a warning.
const (
	fullBytes  = 100 << 20
	fullInodes = 1000
	lowBytes   = 2 << 30
	// smallShm is the size of /dev/shm below which there is a warning. It is well above the 64 MiB that
	// containers get.
	smallShm = 512 << 20
)

// disk is the file system of a folder, or of the nearest one above it that exists.
type disk struct {
	path       string
	err        error // why it cannot be used
	size, free uint64
	noInodes   bool
	inMemory   bool
}

func measure(path string, mustWrite bool) disk {
	d := disk{path: path}
	var stat unix.Statfs_t
	for d.err = unix.Statfs(path, &stat); errors.Is(d.err, fs.ErrNotExist) && path != filepath.Dir(path); {
		path = filepath.Dir(path)
		d.err = unix.Statfs(path, &stat)
	}
	if d.err == nil && mustWrite {
		d.err = unix.Access(path+"/", unix.W_OK|unix.X_OK) // the slash makes this fail for a plain file
	}
	block := uint64(stat.Bsize)
	d.size, d.free, d.inMemory = stat.Blocks*block, stat.Bavail*block, isInMemory(&stat)
	d.noInodes = stat.Files > 0 && stat.Ffree < fullInodes // some file systems do not count them
	return d
}

// examineDisks checks the home, the temporary folder and /dev/shm. It tests for the right to write to
// the home only if isOwner says that this process runs as the worker's user.
func examineDisks(h home.Home, isOwner bool) []Finding {
	state := found("disk", Fail, "there is no folder for allot's state").fix("set " + home.Variable)
	if h != "" {
		state = measure(string(h), isOwner).judgeHome()
	}
	return []Finding{state, examineTemp(os.TempDir()), measure("/dev/shm", false).judgeShm()}
}

// examineTemp checks the temporary folder, which must itself exist, since programs do not create it.
func examineTemp(path string) Finding {
	d := measure(path, true)
	if d.err == nil {
		d.err = unix.Access(path, unix.F_OK)
	}
	return d.judge("tmp", "TMPDIR")
}

// judge says whether the folder can be written to and has room. The fix names variable, which selects
// another folder.
func (d disk) judge(check, variable string) Finding {
	step := "free some room there, or set " + variable + " to a folder on another disk"
	switch {
	case d.err != nil:
		return found(check, Fail, "cannot write to %s: %v", d.path, d.err).fix("set " + variable + " to a folder of your own")
	case d.noInodes:
		return found(check, Fail, "%s has no inodes left for new files", d.path).fix(step)
	case d.free < fullBytes:
		return found(check, Fail, "%s is full, with %s free", d.path, humanize.IBytes(d.free)).fix(step)
	case d.free < lowBytes:
		return found(check, Warn, "%s has only %s free", d.path, humanize.IBytes(d.free)).fix(step)
	}
	return found(check, OK, "%s has %s free", d.path, humanize.IBytes(d.free))
}

func (d disk) judgeHome() Finding {
	finding := d.judge("disk", home.Variable)
	if finding.Status != Fail && d.inMemory {
		return found("disk", Warn, "%s is in memory, so a reboot loses every job and its output", d.path).fix("set " + home.Variable + " to a folder on a disk")
	}
	return finding
}

func (d disk) judgeShm() Finding {
	if d.err == nil && d.size > 0 && d.size < smallShm {
		return found("shm", Warn, "%s holds only %s, too little for PyTorch's data loaders and NCCL", d.path, humanize.IBytes(d.size)).
			fix("start the container with --shm-size=8g, or: sudo mount -o remount,size=50% /dev/shm")
	}
	return found("shm", OK, "%s has %s free", d.path, humanize.IBytes(d.free))
}
