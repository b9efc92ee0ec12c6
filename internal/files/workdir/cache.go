package workdir

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/allot/allot/internal/files/tasklog"
)

// Cache is a worker's archives. It syncs nothing, so it checks an archive at its
// first use in each process.
type Cache struct {
	Path string
	// Budget bounds its bytes, though the archive that was fetched last always stays.
	Budget int64

	fetches locks
	checked sync.Map // of keys
	users   sync.Map // by key; an archive that this process has not used has none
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
	err = unpack(ctx, io.NewSectionReader(file, 0, size), size, want.Dir, want.Owner)
	if err != nil {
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
	c.users.Store(key, want.User)
	whole, part := key.paths(c.Path)
	if file, err := os.Open(whole); err == nil {
		if _, checked := c.checked.LoadOrStore(key, true); checked || verify(file, want.Digest) == nil {
			_ = touch(whole) // at worst it goes early
			return file, nil
		}
		file.Close()
	}
	c.checked.Delete(key)
	file, err := openPart(part, os.O_TRUNC)
	if err != nil {
		return nil, err
	}
	err = want.Fetch(file)
	if err == nil {
		err = verify(file, want.Digest)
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

// trim removes archives of whoever holds most, the longest unused first. A copy that
// is being made of one has it open, and does not notice.
func (c *Cache) trim(newest Key) {
	files, _ := list(c.Path) // the next fetch tries again
	var held tasklog.Holdings[string]
	for _, file := range files {
		stored, _ := c.users.Load(keyOfFile(file.Name()))
		user, _ := stored.(string)
		if Key(file.Name()) == newest || strings.HasSuffix(file.Name(), partSuffix) {
			held.Pin(user, file.Size())
		} else {
			held.Add(user, file.Name(), file.Size())
		}
	}
	for _, name := range held.Take(c.Budget) {
		_ = os.Remove(filepath.Join(c.Path, name))
		c.users.Delete(Key(name))
	}
}

// Keys lists the archives that it has, or has the beginning of.
func (c *Cache) Keys() (keys []Key, err error) {
	files, err := list(c.Path)
	for _, file := range files {
		keys = append(keys, keyOfFile(file.Name()))
	}
	slices.Sort(keys)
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
	c.users.Delete(key)
	whole, part := key.paths(c.Path)
	return errors.Join(unlessGone(os.Remove(whole)), unlessGone(os.Remove(part)))
}
