// Package kept reads and writes the files that a task keeps.
//
// A worker notes how a copy of a snapshot began ([TakeBaseline]), and lists what the task has changed in it
// ([Scan]). A [Target] writes such files into another folder: a later attempt's copy, a later stage's
// inputs, or the folder of `allot fetch`. Each works within an [os.Root], so that no path or link leads out
// of its folder, and with the rights of the calling thread.
package kept

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"github.com/allot/allot/internal/files/workdir"
)

const (
	// MaxFiles is the most paths that one task may keep, counting those that it has deleted.
	MaxFiles = 100_000
	// MaxPathBytes bounds a path, and a link's target.
	MaxPathBytes = 4096
)

// EmptyDigest is the digest of a file without bytes, which needs no storing.
const EmptyDigest workdir.Digest = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

// File is a regular file, a symbolic link, or the absence of a snapshot's file.
type File struct {
	Path     string // clean and relative
	Size     int64
	Digest   workdir.Digest // of a regular file
	Mode     fs.FileMode    // the permission bits
	Modified time.Time
	Link     string // the target of a link
	Deleted  bool
}

// Regular reports whether f has a content.
func (f File) Regular() bool { return f.Link == "" && !f.Deleted }

// Validate returns an error unless f is well formed and, wherever it is written, leads nowhere else.
func (f File) Validate() error {
	switch {
	case !isPlain(f.Path) || !filepath.IsLocal(f.Path) || f.Path == ".":
		return fmt.Errorf("%.200q is not a path within a task's folder", f.Path)
	case f.Link != "" && !staysWithin(f.Path, f.Link):
		return fmt.Errorf("the link %.200q leads out of its task's folder", f.Path)
	case f.Size < 0 || f.Mode != f.Mode.Perm() || !f.Regular() && (f.Size != 0 || f.Digest != ""):
		return fmt.Errorf("%.200q has an impossible size or mode", f.Path)
	case f.Regular():
		_, err := workdir.ParseDigest(string(f.Digest))
		return err
	}
	return nil
}

func isPlain(path string) bool {
	return len(path) <= MaxPathBytes && path == filepath.Clean(path) && !strings.Contains(path, "\x00")
}

// staysWithin reports whether a link's target lies in the link's own tree. A clean target has ".." only
// at its start, where that climbs real folders, so a chain of such links stays within the tree too.
func staysWithin(path, target string) bool {
	return isPlain(target) && !filepath.IsAbs(target) && filepath.IsLocal(filepath.Join(filepath.Dir(path), target))
}

// Bytes returns the size of the files together.
func Bytes(files []File) (total int64) {
	for _, file := range files {
		total += min(file.Size, maxBytes-total)
	}
	return total
}

// maxBytes is more than any store holds, and small enough that sums with it do not overflow.
const maxBytes = 1 << 60
