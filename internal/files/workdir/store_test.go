package workdir

import (
	"context"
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

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/files/blob"
)

func newStore(t *testing.T) *Store {
	path := filepath.Join(t.TempDir(), "snapshots", "store")
	return &Store{Blobs: blob.Folder(path), Path: path}
}

func TestStore(t *testing.T) {
	digest, data := pack(t, build(t, `files a`))
	store, size := newStore(t), int64(len(data))
	add := func(user string, offset int64, piece []byte) (int64, error) {
		return store.Add(t.Context(), Upload{user, digest, size, offset, piece})
	}
	has := func(user string) bool {
		release, err := store.Retain(t.Context(), KeyOf(user, digest))
		if err == nil {
			release()
		}
		return !errors.Is(err, fs.ErrNotExist)
	}
	expect.Equal(t, "after a piece", expect.Value(add("u1", 0, data[:100])), 100)
	expect.Equal(t, "after a repeat", expect.Value(add("u1", 0, data[:100])), 100)
	expect.Equal(t, "after a gap", expect.Value(add("u1", 200, data[200:])), 100)
	expect.Equal(t, "there in part", has("u1"), false)
	expect.Equal(t, "after the rest", expect.Value(add("u1", 100, data[100:])), size)
	expect.Equal(t, "when asked", expect.Value(add("u1", 0, nil)), size)
	whole, _ := KeyOf("u1", digest).paths(store.Path)
	expect.OK(t, os.WriteFile(whole, make([]byte, size), 0o600))
	expect.Equal(t, "once it is spoilt", expect.Value(add("u1", 0, nil)), 0)
	expect.Equal(t, "once it is sent again", expect.Value(add("u1", 0, data)), size)
	expect.Equal(t, "when another user asks", expect.Value(add("u2", 0, nil)), 0)
	if _, err := add("u2", 0, make([]byte, size)); !errors.Is(err, ErrDamaged) {
		t.Errorf("other bytes under the digest: %v", err)
	}
	expect.Equal(t, "there for another user", has("u2"), false)

	expect.Value(add("unused", 0, data))
	expect.Value(add("broken off", 0, data[:1]))
	used := func(key Key) (bool, error) { return key == KeyOf("u1", digest), nil }
	expect.OK(t, store.Sweep(t.Context(), time.Now().Add(-time.Hour), used))
	expect.Equal(t, "files while they are new", len(expect.Value(list(store.Path))), 3)
	expect.OK(t, store.Sweep(t.Context(), time.Now().Add(time.Hour), used))
	expect.Equal(t, "files once they are old", len(expect.Value(list(store.Path))), 1)
	expect.Equal(t, "there for its job", has("u1"), true)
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
		attempts.Go(func() { expect.Equal(t, "error", use("u1", strconv.Itoa(i), data), nil) })
	}
	attempts.Wait()
	expect.Equal(t, "fetches for eight copies", fetches, 1)

	whole, _ := KeyOf("u1", digest).paths(path)
	expect.OK(t, os.Truncate(whole, 512))
	cache = &Cache{Path: path, Budget: cache.Budget}
	expect.OK(t, use("u1", "after a power cut", data))
	expect.Equal(t, "the copy", describe(filepath.Join(copies, "after a power cut")), describe(dir))
	if err := use("u2", "wrong", data[1:]); !errors.Is(err, ErrDamaged) {
		t.Errorf("other bytes from the server: %v", err)
	}

	expect.OK(t, use("u2", "second", data))
	second, _ := KeyOf("u2", digest).paths(path)
	expect.OK(t, os.Chtimes(second, time.Time{}, time.Unix(1, 0)))
	expect.OK(t, use("u3", "third", data))
	expect.Equal(t, "within the budget", expect.Value(cache.Keys()), slices.Sorted(slices.Values([]Key{KeyOf("u1", digest), KeyOf("u3", digest)})))
}

// slowStore calls a function in the middle of each Put.
type slowStore struct {
	blob.Store

	meanwhile func()
}

func (s slowStore) Put(ctx context.Context, name, path string) error {
	s.meanwhile()
	return s.Store.Put(ctx, name, path)
}

func TestASlowPutHoldsUpNoRemoval(t *testing.T) {
	digest, data := pack(t, build(t, `files a`))
	store, size := newStore(t), int64(len(data))
	expect.Value(store.Add(t.Context(), Upload{"u1", digest, size, 0, data}))
	store.Blobs = slowStore{store.Blobs, func() {
		expect.Equal(t, "freed", expect.Value(store.Drop(t.Context(), KeyOf("u1", digest), func(Key) (bool, error) { return false, nil })), size)
	}}
	expect.Equal(t, "stored", expect.Value(store.Add(t.Context(), Upload{"u2", digest, size, 0, data})), size)
}
