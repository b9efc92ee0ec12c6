// Package atomicfile replaces a file in one step, so that nobody sees a part of it.
package atomicfile

import (
	"cmp"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// WritePrivate replaces the file at path with data, which it syncs to the disk. Only this user can read
// the file.
func WritePrivate(path string, data []byte) error {
	return replace(path, 0o600, func(temp *os.File) error {
		_, err := temp.Write(data)
		return cmp.Or(err, temp.Sync())
	})
}

// WriteVia writes a private file under the name draft, and then renames it to path. It does not
// wait for the disk. A crash may leave the draft behind, which the caller knows how to find.
func WriteVia(draft, path string, data []byte) error {
	if err := os.WriteFile(draft, data, 0o600); err != nil {
		return err
	}
	return os.Rename(draft, path)
}

// CopyProgram copies the program at from to path, where every user can run it, whatever the umask. The
// file that it replaces may be running. The copy is not synced to the disk.
func CopyProgram(path, from string) error {
	program, err := os.Open(from)
	if err != nil {
		return err
	}
	defer program.Close()
	return replace(path, 0o755, func(temp *os.File) error {
		_, err := io.Copy(temp, program)
		return err
	})
}

func replace(path string, mode fs.FileMode, fill func(*os.File) error) error {
	temp, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	if err := cmp.Or(fill(temp), temp.Chmod(mode), temp.Close()); err != nil {
		return err
	}
	return os.Rename(temp.Name(), path)
}
