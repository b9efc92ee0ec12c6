package kept

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/files/workdir"
)

// ErrTooMany means that a task has more files to keep than [MaxFiles].
var ErrTooMany = errors.New("there are more than the limit of 100,000 files: narrow them with outputs, or pack them into an archive")

// pythonCache is the folder of compiled modules that any import writes. It is never kept.
const pythonCache = "__pycache__"

// Stamp is what changes with any write to a file, and with its replacement.
type Stamp struct {
	Inode             uint64
	Size              int64
	Modified, Changed int64 // in nanoseconds
}

func stampOf(stat *unix.Stat_t) Stamp {
	return Stamp{stat.Ino, stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano()}
}

// Baseline has the stamps of the files that a task was given, by path.
type Baseline map[string]Stamp

// TakeBaseline notes the files in a folder as they are now.
func TakeBaseline(root *os.Root) (Baseline, error) {
	baseline := Baseline{}
	w := walker{root: root, visit: func(path string, stat *unix.Stat_t, _ selection) error {
		baseline[path] = stampOf(stat)
		return nil
	}}
	return baseline, w.walk(".", selectGlobs(nil))
}

// Query says which of a folder's files to keep.
type Query struct {
	// Globs choose among the paths. Without any, all are chosen.
	Globs []string
	// Baseline has the files that are kept only if they have changed.
	Baseline Baseline
	// Disposable says that the folder is a copy, whose permissions may be widened in order to read it.
	Disposable bool
}

// Listing is what a scan has found.
type Listing struct {
	// Files are sorted by path. They have no digests until [Listing.Hash] has run.
	Files []File
	// Unreadable are the files and folders that the task's user may not read.
	Unreadable []string
	// Outward are the links that lead out of the folder.
	Outward []string
}

// Scan lists the files to keep. It follows no link, and passes over sockets, pipes and devices.
func Scan(root *os.Root, q Query) (*Listing, error) {
	l, chosen, seen := new(Listing), selectGlobs(q.Globs), map[string]bool{}
	w := walker{root: root, widen: q.Disposable, visit: func(path string, stat *unix.Stat_t, within selection) error {
		if before, given := q.Baseline[path]; given {
			seen[path] = true
			if before == stampOf(stat) {
				return nil
			}
		}
		return l.add(root, path, stat, within.matched())
	}}
	if err := w.walk(".", chosen); err != nil {
		return nil, err
	}
	l.Unreadable = w.unreadable
	if q.Disposable {
		if err := l.addTargets(root, q); err != nil {
			return nil, err
		}
	}
	for path := range q.Baseline {
		hidden := func(folder string) bool { return strings.HasPrefix(path, folder+"/") }
		if !seen[path] && chosen.takes(path) && !slices.ContainsFunc(l.Unreadable, hidden) {
			l.Files = append(l.Files, File{Path: path, Deleted: true})
		}
	}
	if len(l.Files) > MaxFiles {
		return nil, ErrTooMany
	}
	slices.SortFunc(l.Files, func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	slices.Sort(l.Outward)
	l.Outward = slices.Compact(l.Outward)
	return l, nil
}

// Unmatched returns those of the globs that choose none of the files. A deletion does not count.
func (l *Listing) Unmatched(globs []string) (unmatched []string) {
	for _, glob := range globs {
		chosen := selectGlobs([]string{glob})
		if !slices.ContainsFunc(l.Files, func(file File) bool { return !file.Deleted && chosen.takes(file.Path) }) {
			unmatched = append(unmatched, glob)
		}
	}
	return unmatched
}

// add lists a file or a link. One that no glob matches itself lies on a glob's way.
func (l *Listing) add(root *os.Root, path string, stat *unix.Stat_t, matched bool) error {
	file := File{Path: path, Modified: time.Unix(stat.Mtim.Unix())}
	if stat.Mode&unix.S_IFMT == unix.S_IFREG {
		file.Size, file.Mode = stat.Size, fs.FileMode(stat.Mode).Perm()
	} else {
		target, err := root.Readlink(path)
		if err != nil {
			return unlessGone(err)
		}
		file.Link = relativeTarget(root.Name(), path, target)
	}
	switch {
	case file.Link != "" && !staysWithin(path, file.Link):
		l.Outward = append(l.Outward, path)
		return nil
	case !matched:
		return nil
	case len(l.Files) == MaxFiles:
		return ErrTooMany
	}
	l.Files = append(l.Files, file)
	return nil
}

// relativeTarget returns a link's target in the form that stays right when its folder has moved.
func relativeTarget(top, link, target string) string {
	if relative, err := filepath.Rel(filepath.Join(top, filepath.Dir(link)), target); err == nil && filepath.IsAbs(target) {
		return relative
	}
	return filepath.Clean(target)
}

// Hash gives the files their digests. It moves those that cannot be read to Unreadable, and drops those
// that have gone since the scan.
func (l *Listing) Hash(ctx context.Context, root *os.Root, disposable bool) error {
	files := l.Files[:0]
	for _, file := range l.Files {
		var err error
		if file.Regular() {
			if disposable && file.Mode&0o400 == 0 {
				_ = root.Chmod(file.Path, file.Mode|0o400) // if this fails, so does the reading
			}
			file.Digest, file.Size, err = hashFile(ctx, root, file.Path, file.Size)
		}
		switch {
		case err == nil:
			files = append(files, file)
		case errors.Is(err, fs.ErrPermission):
			l.Unreadable = append(l.Unreadable, file.Path)
		case !errors.Is(err, fs.ErrNotExist):
			return err
		}
	}
	l.Files = files
	return nil
}

// Open opens a regular file for reading. Unlike a plain open, it does not hang on a pipe that has taken the
// file's place.
func Open(root *os.Root, path string) (*os.File, error) {
	file, err := root.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, errors.Join(fmt.Errorf("%s is not a regular file", path), err, file.Close())
	}
	return file, nil
}

// hashFile returns the digest and the size of a file's first bytes, up to a limit.
func hashFile(ctx context.Context, root *os.Root, path string, limit int64) (workdir.Digest, int64, error) {
	file, err := Open(root, path)
	if err != nil {
		return "", 0, err
	}
	defer file.Close()
	hash := sha256.New()
	size, err := io.CopyN(hash, cancellable{ctx, file}, limit)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return workdir.Digest(hex.EncodeToString(hash.Sum(nil))), size, err
}

// cancellable is a reader that fails once a context has ended.
type cancellable struct {
	ctx  context.Context
	from io.Reader
}

func (c cancellable) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.from.Read(p)
}

// walker visits the regular files and the links that a selection may take.
type walker struct {
	root       *os.Root
	widen      bool // open a folder to its owner if it cannot be read
	visit      func(path string, stat *unix.Stat_t, within selection) error
	unreadable []string
}

type child struct {
	path   string
	stat   unix.Stat_t
	within selection
}

func (w *walker) walk(folder string, chosen selection) error {
	children, err := w.read(folder, chosen)
	if errors.Is(err, fs.ErrPermission) && w.widen && w.root.Chmod(folder, 0o700) == nil {
		children, err = w.read(folder, chosen)
	}
	if errors.Is(err, fs.ErrPermission) {
		w.unreadable = append(w.unreadable, folder)
		return nil
	}
	for i := 0; err == nil && i < len(children); i++ {
		switch c := &children[i]; {
		case len(c.path) > MaxPathBytes:
			err = fmt.Errorf("the path %.100q... is longer than the limit of %d bytes", c.path, MaxPathBytes)
		case c.stat.Mode&unix.S_IFMT == unix.S_IFDIR:
			err = w.walk(c.path, c.within)
		case c.stat.Mode&unix.S_IFMT == unix.S_IFREG, c.stat.Mode&unix.S_IFMT == unix.S_IFLNK:
			err = w.visit(c.path, &c.stat, c.within)
		}
	}
	return unlessGone(err)
}

// read returns what the selection may take of a folder's entries.
func (w *walker) read(folder string, chosen selection) (children []child, _ error) {
	dir, err := w.root.OpenFile(folder, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NONBLOCK, 0) // Go would set and clear the last
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	for _, name := range names {
		c := child{path: filepath.Join(folder, name), within: chosen.enter(name)}
		if len(c.within) == 0 || name == pythonCache || strings.HasPrefix(name, draftPrefix) {
			continue
		}
		if err := unix.Fstatat(int(dir.Fd()), name, &c.stat, unix.AT_SYMLINK_NOFOLLOW); err == nil {
			children = append(children, c)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, &fs.PathError{Op: "lstat", Path: c.path, Err: err}
		}
	}
	return children, err
}

func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
