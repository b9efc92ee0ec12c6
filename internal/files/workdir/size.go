package workdir

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

const (
	block      = 512 // tar pads everything to blocks of this size
	nameRoom   = 100 // the room for a name or a link in a header; a longer one gets blocks of its own
	pathsNamed = 8
)

func padded(size int64) int64 { return (size + block - 1) / block * block }

func (e entry) packedSize() int64 {
	size := block + padded(e.size)
	for _, name := range []string{e.name(), e.link} {
		if len(name) > nameRoom {
			size += block + padded(int64(len(name))+1)
		}
	}
	return size
}

// name returns the entry's name in the archive, which ends in a slash for a folder.
func (e entry) name() string {
	if e.mode.IsDir() {
		return e.path + "/"
	}
	return e.path
}

// Size returns the size of the archive.
func (t *Tree) Size() int64 {
	size := int64(2 * block)
	for _, e := range t.entries {
		size += e.packedSize()
	}
	return size
}

// Files returns the number of files and links in the tree.
func (t *Tree) Files() (n int) {
	for _, e := range t.entries {
		if !e.mode.IsDir() {
			n++
		}
	}
	return n
}

// HasFolder reports whether a relative path could be a working directory in a copy of the tree: it is a
// folder, or it leads through a link.
func (t *Tree) HasFolder(path string) bool {
	for above := path; above != "."; above = filepath.Dir(above) {
		i, found := slices.BinarySearchFunc(t.entries, above, func(e entry, path string) int { return cmp.Compare(e.path, path) })
		if found {
			return t.entries[i].link != "" || above == path && t.entries[i].mode.IsDir()
		}
	}
	return path == "."
}

// CheckSize returns an error that names the largest paths, if the archive would be over limit.
func (t *Tree) CheckSize(limit int64) error {
	size := t.Size()
	if size <= limit {
		return nil
	}
	var text strings.Builder
	fmt.Fprintf(&text, "the snapshot of %s would take %s, which is over the server's snapshot_limit of %s. "+
		"List in .gitignore what tasks do not need. The largest paths are:",
		t.dir, FormatSize(size), FormatSize(limit))
	for _, e := range t.largest() {
		fmt.Fprintf(&text, "\n%10s  %s", FormatSize(e.size), e.name())
	}
	return errors.New(text.String())
}

// largest returns the largest files and folders, each with the total size that it takes in the archive.
// It skips a folder if a single thing in it makes up more than nine tenths of its size.
func (t *Tree) largest() []entry {
	totals, largestPart := map[string]entry{}, map[string]int64{}
	for _, e := range slices.Backward(t.entries) {
		e.size = totals[e.path].size + e.packedSize()
		totals[e.path] = e
		parent := filepath.Dir(e.path)
		totals[parent] = entry{size: totals[parent].size + e.size}
		largestPart[parent] = max(largestPart[parent], e.size)
	}
	all := totals["."].size
	maps.DeleteFunc(totals, func(path string, e entry) bool { return path == "." || largestPart[path] > e.size/10*9 })
	sorted := slices.SortedFunc(maps.Values(totals), func(a, b entry) int {
		return cmp.Or(cmp.Compare(b.size, a.size), cmp.Compare(a.path, b.path))
	})
	sorted = sorted[:min(len(sorted), pathsNamed)]
	return slices.DeleteFunc(sorted, func(e entry) bool { return e.size < min(all/1000, sorted[0].size) })
}

// FormatSize returns a number of bytes as people read it.
func FormatSize(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
