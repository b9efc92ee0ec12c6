package workdir

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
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
	files := newFileWriter(root)
	defer files.close()
	var folders []entry
	for in := tar.NewReader(bufio.NewReaderSize(archive, int(min(size, bufferBytes)))); ; {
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
			err = files.create(e, in, header.Size)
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

// bufferBytes is how much of an archive is read or written at once.
const bufferBytes = 32 << 10

// fileWriter writes an archive's regular files. Every attempt pays for each of them, so it makes few system
// calls: it keeps the last file's folder open, and works relative to that.
type fileWriter struct {
	root     *os.Root
	modified unix.Timespec
	buffer   []byte

	folder string
	dir    *os.File // that folder, or nil
}

func newFileWriter(root *os.Root) *fileWriter {
	// The files are dated back a little, so that even a write within the same tick of the clock shows.
	return &fileWriter{root: root, modified: unix.NsecToTimespec(time.Now().Add(-2 * time.Second).UnixNano())}
}

func (w *fileWriter) create(e entry, content io.Reader, size int64) (err error) {
	if folder := filepath.Dir(e.path); w.dir == nil || folder != w.folder {
		w.close()
		w.folder = folder
		w.dir, err = w.root.OpenFile(folder, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
	}
	dir, name := int(w.dir.Fd()), filepath.Base(e.path)
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600) // O_EXCL follows no link
	if err != nil {
		return &fs.PathError{Op: "create", Path: e.path, Err: err}
	}
	file := os.NewFile(uintptr(fd), e.path)
	if wanted := int(min(size+1, bufferBytes)); len(w.buffer) < wanted {
		w.buffer = make([]byte, wanted)
	}
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, content, w.buffer) // a bare File would bring a buffer of its own
	return errors.Join(err, file.Chmod(e.mode), file.Close(), unix.UtimesNanoAt(dir, name, []unix.Timespec{w.modified, w.modified}, unix.AT_SYMLINK_NOFOLLOW))
}

func (w *fileWriter) close() {
	if w.dir != nil {
		w.dir.Close()
		w.dir = nil
	}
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
