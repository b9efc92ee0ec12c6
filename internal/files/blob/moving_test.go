package blob

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/allot/allot/internal/base/expect"
)

type downStore struct{ Store }

func (downStore) Put(context.Context, string, string) error { return ErrUnavailable }

func TestAMovingStoreFindsWhatWasThereBefore(t *testing.T) {
	ctx, from, to := t.Context(), Folder(t.TempDir()), Folder(t.TempDir())
	draft := func(text string) string {
		path := filepath.Join(string(from), "next"+DraftSuffix)
		expect.OK(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	contents := func(s Store) map[string]string {
		all := map[string]string{}
		for _, info := range expect.Value(s.List(ctx)) {
			content := expect.Value(s.Open(ctx, info.Name, 1))
			first := make([]byte, 1)
			expect.OK(t, s.ReadAt(ctx, info.Name, first, 0))
			all[info.Name] += string(first) + string(expect.Value(io.ReadAll(content)))
			expect.OK(t, content.Close())
			expect.Equal(t, "the size of "+info.Name, expect.Value(s.Stat(ctx, info.Name)).Size, int64(len(all[info.Name])))
		}
		return all
	}
	for _, name := range []string{"a/old", "replaced", "removed"} {
		expect.OK(t, from.Put(ctx, name, draft("before")))
	}
	moving, down := Moving{from, to}, Moving{from, downStore{to}}
	path := draft("after")
	expect.Error(t, down.Put(ctx, "replaced", path), "unavailable")
	expect.Error(t, down.Move(ctx), "unavailable")
	expect.Equal(t, "after an outage", contents(moving), map[string]string{"a/old": "before", "replaced": "before", "removed": "before"})

	expect.OK(t, moving.Put(ctx, "replaced", path))
	expect.OK(t, moving.Remove(ctx, "removed"))
	want := map[string]string{"a/old": "before", "replaced": "after"}
	expect.Equal(t, "before the move", contents(moving), want)
	expect.OK(t, moving.Move(ctx))
	expect.Equal(t, "in the object store", contents(to), want)
	expect.Equal(t, "in the folder", contents(from), map[string]string{})
	if _, err := moving.Open(ctx, "removed", 0); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a blob that is gone: %v", err)
	}
}
