package snapshot

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/allot/allot/internal/blob"
)

// Cache is a worker's archives. It syncs nothing, so it checks an archive at its
// first use in each process.
type Cache struct {
	Path string
	// Budget bounds its bytes, though the archive that was fetched last always stays.
	Budget int64

	fetches locks
	checked sync.Map // of keys
}

// Copy asks for a folder with an archive's files.
type Copy struct {
	User   string
	Digest Digest
	Dir    string // which must not exist
	Owner  Owner
	// Fetch writes the whole archive. It is called only if the cache lacks that,
	// and for one copy of it at a time.
	Fetch func(io.Writer) error
}

// Unpack makes a copy. If it fails, the caller removes what there is of it.
func (c *Cache) Unpack(ctx context.Context, want Copy) error {
	file, err := c.open(ctx, want)
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if err = unpack(ctx, io.NewSectionReader(file, 0, size), size, want.Dir, want.Owner); err != nil {
		c.checked.Delete(KeyOf(want.User, want.Digest))
	}
	return err
}

// open returns a sound archive.
func (c *Cache) open(ctx context.Context, want Copy) (*os.File, error) {
	key := KeyOf(want.User, want.Digest)
	unlock, err := c.fetches.lock(ctx, key)
	if err != nil {
		return nil, err
	}
	defer unlock()
	whole, part := key.paths(c.Path)
	if file, err := os.Open(whole); err == nil {
		if _, checked := c.checked.LoadOrStore(key, true); checked || verify(file, want.Digest) == nil {
			_ = touch(whole) // at worst it goes early
			return file, nil
		}
		file.Close()
	}
	c.checked.Delete(key)
	if err := errors.Join(os.MkdirAll(c.Path, 0o700), blob.CheckReserve(c.Path)); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(part, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	if err = want.Fetch(file); err == nil {
		err = verify(io.NewSectionReader(file, 0, math.MaxInt64), want.Digest)
	}
	if err == nil {
		err = os.Rename(part, whole)
	}
	if err != nil {
		file.Close()
		return nil, errors.Join(err, unlessGone(os.Remove(part)))
	}
	c.checked.Store(key, true)
	c.trim(key)
	return file, nil
}

// trim removes the archives that have gone unused the longest. A copy that is
// being made of one has it open, and does not notice.
func (c *Cache) trim(newest Key) {
	files, _ := list(c.Path) // the next fetch tries again
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	var total int64
	for _, file := range slices.Backward(files) {
		if total += file.Size(); total > c.Budget && Key(file.Name()) != newest && !strings.HasSuffix(file.Name(), partSuffix) {
			_ = os.Remove(filepath.Join(c.Path, file.Name()))
		}
	}
}

// Keys lists the archives that it has, or has the beginning of.
func (c *Cache) Keys() (keys []Key, err error) {
	files, err := list(c.Path)
	for _, file := range files {
		keys = append(keys, Key(strings.TrimSuffix(file.Name(), partSuffix)))
	}
	return slices.Compact(keys), err
}

// Remove drops one of Keys.
func (c *Cache) Remove(ctx context.Context, key Key) error {
	unlock, err := c.fetches.lock(ctx, key)
	if err != nil {
		return err
	}
	defer unlock()
	c.checked.Delete(key)
	whole, part := key.paths(c.Path)
	return errors.Join(unlessGone(os.Remove(whole)), unlessGone(os.Remove(part)))
}
