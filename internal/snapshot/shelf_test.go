package snapshot

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"
)

func TestShelf(t *testing.T) {
	digest, data := pack(t, build(t, `files a`))
	shelf, size := &Shelf{Path: filepath.Join(t.TempDir(), "snapshots", "store")}, int64(len(data))
	add := func(user string, offset int64, piece []byte) (int64, error) {
		return shelf.Add(t.Context(), Upload{user, digest, size, offset, piece})
	}
	has := func(user string) bool {
		release, err := shelf.Hold(KeyOf(user, digest))
		if err == nil {
			release()
		}
		return !errors.Is(err, fs.ErrNotExist)
	}
	same(t, "after a piece", 100, must(add("u1", 0, data[:100])))
	same(t, "after a repeat", 100, must(add("u1", 0, data[:100])))
	same(t, "after a gap", 100, must(add("u1", 200, data[200:])))
	same(t, "there in part", false, has("u1"))
	same(t, "after the rest", size, must(add("u1", 100, data[100:])))
	same(t, "when asked", size, must(add("u1", 0, nil)))
	whole, _ := KeyOf("u1", digest).paths(shelf.Path)
	check(t, os.WriteFile(whole, make([]byte, size), 0o600))
	same(t, "once it is spoilt", 0, must(add("u1", 0, nil)))
	same(t, "once it is sent again", size, must(add("u1", 0, data)))
	same(t, "when another user asks", 0, must(add("u2", 0, nil)))
	if _, err := add("u2", 0, make([]byte, size)); !errors.Is(err, ErrDamaged) {
		t.Errorf("other bytes under the digest: %v", err)
	}
	same(t, "there for another user", false, has("u2"))

	must(add("orphan", 0, data))
	must(add("broken off", 0, data[:1]))
	used := func(key Key) (bool, error) { return key == KeyOf("u1", digest), nil }
	check(t, shelf.Sweep(time.Now().Add(-time.Hour), used))
	same(t, "files while they are new", 3, len(must(list(shelf.Path))))
	check(t, shelf.Sweep(time.Now().Add(time.Hour), used))
	same(t, "files once they are old", 1, len(must(list(shelf.Path))))
	same(t, "there for its job", true, has("u1"))
}

func TestCache(t *testing.T) {
	dir := build(t, `files a`)
	digest, data := pack(t, dir)
	path, copies, fetches := t.TempDir(), t.TempDir(), 0
	cache := &Cache{Path: path, Budget: 2 * int64(len(data))}
	use := func(user, name string, sent []byte) error {
		return cache.Unpack(t.Context(), Copy{user, digest, filepath.Join(copies, name), Self, func(w io.Writer) error {
			fetches++
			_, err := w.Write(sent)
			return err
		}})
	}
	var attempts sync.WaitGroup
	for i := range 8 {
		attempts.Go(func() { same(t, "error", nil, use("u1", strconv.Itoa(i), data)) })
	}
	attempts.Wait()
	same(t, "fetches for eight copies", 1, fetches)

	whole, _ := KeyOf("u1", digest).paths(path)
	check(t, os.Truncate(whole, 512))
	cache = &Cache{Path: path, Budget: cache.Budget}
	check(t, use("u1", "after a power cut", data))
	same(t, "the copy", describe(dir), describe(filepath.Join(copies, "after a power cut")))
	if err := use("u2", "wrong", data[1:]); !errors.Is(err, ErrDamaged) {
		t.Errorf("other bytes from the server: %v", err)
	}

	check(t, use("u2", "second", data))
	second, _ := KeyOf("u2", digest).paths(path)
	check(t, os.Chtimes(second, time.Time{}, time.Unix(1, 0)))
	check(t, use("u3", "third", data))
	same(t, "within the budget", slices.Sorted(slices.Values([]Key{KeyOf("u1", digest), KeyOf("u3", digest)})), must(cache.Keys()))
}
