package blob

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
)

// Moving is a Store that has moved from a folder to an object store. It still finds the blobs that are left in
// the folder, until Move has taken them along.
//
// It looks in the folder first. A blob leaves that only once the object store has it, so none is missed on its way.
type Moving struct {
	From Folder
	To   Store
}

// Put implements Store.
func (m Moving) Put(ctx context.Context, name, path string) error {
	if err := m.To.Put(ctx, name, path); err != nil {
		return err
	}
	return m.From.Remove(ctx, name)
}

// Open implements Store.
func (m Moving) Open(ctx context.Context, name string, offset int64) (io.ReadCloser, error) {
	if content, err := m.From.Open(ctx, name, offset); !errors.Is(err, fs.ErrNotExist) {
		return content, err
	}
	return m.To.Open(ctx, name, offset)
}

// ReadAt implements Store.
func (m Moving) ReadAt(ctx context.Context, name string, into []byte, offset int64) error {
	if err := m.From.ReadAt(ctx, name, into, offset); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return m.To.ReadAt(ctx, name, into, offset)
}

// Stat implements Store.
func (m Moving) Stat(ctx context.Context, name string) (Info, error) {
	if info, err := m.From.Stat(ctx, name); !errors.Is(err, fs.ErrNotExist) {
		return info, err
	}
	return m.To.Stat(ctx, name)
}

// List implements Store.
func (m Moving) List(ctx context.Context) ([]Info, error) {
	left, err := m.From.List(ctx)
	if err != nil {
		return nil, err
	}
	moved, err := m.To.List(ctx)
	if err != nil {
		return nil, err
	}
	all := slices.Concat(left, moved)
	slices.SortStableFunc(all, func(a, b Info) int { return cmp.Compare(a.Name, b.Name) })
	return slices.CompactFunc(all, func(a, b Info) bool { return a.Name == b.Name }), nil
}

// Remove implements Store.
func (m Moving) Remove(ctx context.Context, name string) error {
	return errors.Join(m.From.Remove(ctx, name), m.To.Remove(ctx, name))
}

// Move takes the blobs that are left in the folder to the object store.
func (m Moving) Move(ctx context.Context) error {
	left, err := m.From.List(ctx)
	for i := 0; err == nil && i < len(left); i++ {
		err = unlessGone(m.To.Put(ctx, left[i].Name, m.From.path(left[i].Name)))
	}
	return err
}
