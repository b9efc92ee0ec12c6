package workdir

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// Owner is the user to whom a copy is given.
type Owner struct{ UID, GID int }

// Self is the Owner that leaves a copy with the user who makes it.
var Self = Owner{-1, -1}

// unpack makes the folder dir, and fills it from an archive of the given size. Whatever the archive
// says, it writes nothing outside dir, and no more than size bytes. No other user can enter the folder
// until it is complete.
func unpack(ctx context.Context, archive io.Reader, size int64, dir string, owner Owner) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	// The files are dated back a little, so that even a write within the same tick of the clock shows.
	modified := time.Now().Add(-2 * time.Second)
	var folders []entry
	for in := tar.NewReader(archive); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		e := entry{path: filepath.Clean(header.Name), mode: fs.FileMode(header.Mode).Perm()}
		size -= max(header.Size, 0)
		switch {
		case !filepath.IsLocal(header.Name):
			return fmt.Errorf("%q lies outside the snapshot", header.Name)
		case size < 0:
			return fmt.Errorf("%q is sparse, or cut short", header.Name)
		case header.Typeflag == tar.TypeDir && e.path == ".":
			continue
		case header.Typeflag == tar.TypeDir:
			folders, err = append(folders, e), root.Mkdir(e.path, 0o700)
		case header.Typeflag == tar.TypeSymlink:
			err = root.Symlink(header.Linkname, e.path)
		case header.Typeflag == tar.TypeReg:
			err = createFile(root, e, in, modified)
		default:
			return fmt.Errorf("%q is no file, folder or symbolic link", header.Name)
		}
		if err == nil && owner != Self {
			err = root.Lchown(e.path, owner.UID, owner.GID)
		}
		if err != nil {
			return err
		}
	}
	for _, folder := range slices.Backward(folders) { // the modes come last, since a folder may be read-only
		if err := root.Chmod(folder.path, folder.mode); err != nil {
			return err
		}
	}
	return os.Lchown(dir, owner.UID, owner.GID)
}

func createFile(root *os.Root, e entry, content io.Reader, modified time.Time) error {
	file, err := root.OpenFile(e.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	stamp := syscall.NsecToTimeval(modified.UnixNano())
	return errors.Join(err, syscall.Futimes(int(file.Fd()), []syscall.Timeval{stamp, stamp}), file.Chmod(e.mode), file.Close())
}

// RemoveCopy is os.RemoveAll, also for folders that their owner has made read-only.
func RemoveCopy(dir string) error {
	if err := os.RemoveAll(dir); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	parent, err := os.OpenRoot(filepath.Dir(dir))
	if err != nil {
		return err
	}
	defer parent.Close()
	makeWritable(parent, filepath.Base(dir))
	return os.RemoveAll(dir)
}

// makeWritable opens a folder and all those below it to their owner. It ignores errors, since the
// removal that follows reports what is left.
func makeWritable(root *os.Root, folder string) {
	_ = root.Chmod(folder, 0o700)
	file, err := root.Open(folder)
	if err != nil {
		return
	}
	children, _ := file.ReadDir(0)
	file.Close()
	for _, child := range children {
		if child.IsDir() {
			makeWritable(root, filepath.Join(folder, child.Name()))
		}
	}
}
