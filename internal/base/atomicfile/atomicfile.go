// Package atomicfile replaces a file in one step, so that nobody sees a part of it.
package atomicfile

import (
	"cmp"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// WritePrivate leaves data on the disk, where only this user can read it.
func WritePrivate(path string, data []byte) error {
	return replace(path, 0o600, func(draft *os.File) error {
		_, err := draft.Write(data)
		return cmp.Or(err, draft.Sync())
	})
}

// CopyProgram copies one for every user to run, whatever the umask. The copy that it
// replaces may be running. It does not wait for the disk.
func CopyProgram(path, from string) error {
	program, err := os.Open(from)
	if err != nil {
		return err
	}
	defer program.Close()
	return replace(path, 0o755, func(draft *os.File) error {
		_, err := io.Copy(draft, program)
		return err
	})
}

func replace(path string, mode fs.FileMode, fill func(*os.File) error) error {
	draft, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if err := cmp.Or(fill(draft), draft.Chmod(mode), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}
