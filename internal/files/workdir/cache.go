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

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/files/tasklog"
)

// Cache holds a worker's archives. It syncs nothing to the disk, so each process verifies an archive
// before its first use.
type Cache struct {
	Path string
	// Budget bounds the cache's bytes, though the archive that was fetched last always stays.
	Budget int64

	fetches pace.Locks[Key]
	checked sync.Map // the set of keys whose archives this process has verified
	users   sync.Map // the user of each key, for the archives that this process has used
}

// Copy is a request for a new folder with an archive's files.
type Copy struct {
	User   string
	Digest Digest
	Dir    string // the folder to make, which must not exist
	Owner  Owner
	// Fetch writes the whole archive. It is called only if the cache lacks the archive, and never for two
	// copies of one archive at once.
	Fetch func(io.Writer) error
}

// Unpack makes the copy. If it fails, the caller must remove whatever part of the folder was made.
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

// open returns a verified archive, which it fetches first if the cache has none.
func (c *Cache) open(ctx context.Context, want Copy) (*os.File, error) {
	key := KeyOf(want.User, want.Digest)
	unlock, err := c.fetches.Lock(ctx, key)
	if err != nil {
		return nil, err
	}
	defer unlock()
	c.users.Store(key, want.User)
	whole, part := key.paths(c.Path)
	if file, err := os.Open(whole); err == nil {
		if _, checked := c.checked.LoadOrStore(key, true); checked || verify(file, want.Digest) == nil {
			_ = touch(whole) // if this fails, the archive is merely trimmed sooner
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

// trim keeps the cache within its budget. It removes archives of the user who has the most bytes, the
// least recently used first. An archive that is being unpacked can be removed safely, since its file is
// open.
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

// Keys lists the archives in the cache, including those that are only partly fetched.
func (c *Cache) Keys() (keys []Key, err error) {
	files, err := list(c.Path)
	for _, file := range files {
		keys = append(keys, keyOfFile(file.Name()))
	}
	slices.Sort(keys)
	return slices.Compact(keys), err
}

// Remove deletes an archive from the cache, whether it is complete or not.
func (c *Cache) Remove(ctx context.Context, key Key) error {
	unlock, err := c.fetches.Lock(ctx, key)
	if err != nil {
		return err
	}
	defer unlock()
	c.checked.Delete(key)
	c.users.Delete(key)
	whole, part := key.paths(c.Path)
	return errors.Join(unlessGone(os.Remove(whole)), unlessGone(os.Remove(part)))
}
