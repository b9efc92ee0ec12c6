package supervise

import (
	"cmp"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	allotv1 "github.com/allot/allot/api/allot/v1"
)

// redirect replaces parts of files with the files that wanted names, relative to dir. Errors go where the
// output does, unless they have a file of their own. If they go to a regular file, that is returned too,
// for the caller to close. If redirect fails, it has released files.
func redirect(files stdio, dir string, wanted *allotv1.StepTask) (_ stdio, diagnostics *os.File, err error) {
	var opened []*os.File
	release := files.release
	files.release = func() { release(); CloseAll(opened) }
	open := func(kind, path string, fd *uintptr, how func(string) (*os.File, error)) {
		if path == "" || err != nil {
			return
		}
		var file *os.File
		file, err = how(within(dir, path))
		if err != nil {
			err = fmt.Errorf("cannot open the %s file %q: %w", kind, path, err)
			return
		}
		opened, *fd = append(opened, file), file.Fd()
	}
	openWritable := func(path string) (*os.File, error) {
		file, err := openOutput(path)
		if err == nil && !wanted.Append {
			_ = file.Truncate(0) // fails for a device or a FIFO, which holds nothing
		}
		return file, err
	}
	errorPath := cmp.Or(wanted.Error, wanted.Output)
	open("input", wanted.Input, &files.in, openInput)
	open("output", wanted.Output, &files.out, openWritable)
	open("error", errorPath, &files.err, openWritable)
	if err != nil {
		files.release()
		return stdio{}, nil, err
	}
	if errorPath != "" {
		last := opened[len(opened)-1]
		if info, err := last.Stat(); err == nil && info.Mode().IsRegular() {
			diagnostics, opened = last, opened[:len(opened)-1]
		}
	}
	return files, diagnostics, nil
}

// openInput opens a file for a task to read. A FIFO with no writer must not hang the supervisor.
func openInput(path string) (*os.File, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	_ = unix.SetNonblock(fd, false) // cannot fail on an open file
	return os.NewFile(uintptr(fd), path), nil
}
