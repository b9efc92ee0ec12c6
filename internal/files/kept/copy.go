package kept

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"
)

// Copy writes the files and links of a folder's baseline into an empty folder. A file system that can
// share blocks between files does so.
func Copy(ctx context.Context, to *os.Root, folder string, baseline Baseline) error {
	from, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer from.Close()
	for path := range baseline {
		if err := errors.Join(ctx.Err(), to.MkdirAll(filepath.Dir(path), 0o777)); err != nil {
			return err
		}
		if err := copyFile(to, from, path); err != nil {
			return err
		}
	}
	return nil
}

func copyFile(to, from *os.Root, path string) error {
	if target, err := from.Readlink(path); err == nil {
		return to.Symlink(target, path)
	}
	in, err := Open(from, path)
	if err != nil {
		return err
	}
	defer in.Close()
	info, err := in.Stat()
	if err != nil {
		return err
	}
	out, err := to.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Chmod(info.Mode().Perm()), out.Close(), to.Chtimes(path, time.Time{}, info.ModTime()))
}
