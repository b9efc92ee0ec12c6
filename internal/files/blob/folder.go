package blob

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Folder is a Store in a directory, which is made when the first blob is put. Each blob is a file.
type Folder string

func (f Folder) path(name string) string { return filepath.Join(string(f), name) }

// Put implements Store.
func (f Folder) Put(_ context.Context, name, path string) error {
	target := f.path(name)
	if err := errors.Join(syncPath(path), os.MkdirAll(filepath.Dir(target), 0o700)); err != nil {
		return err
	}
	if err := os.Rename(path, target); err != nil {
		return err
	}
	// The blob's directories, the store's own and the three above it may all have just been made.
	for range strings.Count(name, "/") + 4 {
		target = filepath.Dir(target)
		if err := syncPath(target); errors.Is(err, fs.ErrPermission) {
			break // the server cannot have made this one
		} else if err != nil {
			return err
		}
	}
	return nil
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// Open implements Store.
func (f Folder) Open(_ context.Context, name string, offset int64) (io.ReadCloser, error) {
	file, err := os.Open(f.path(name))
	if err != nil {
		return nil, err
	}
	if _, err := file.Seek(offset, io.SeekStart); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// ReadAt implements Store.
func (f Folder) ReadAt(ctx context.Context, name string, into []byte, offset int64) error {
	file, err := f.Open(ctx, name, offset)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.ReadFull(file, into)
	return err
}

// Stat implements Store.
func (f Folder) Stat(_ context.Context, name string) (Info, error) {
	info, err := os.Stat(f.path(name))
	if err != nil {
		return Info{}, err
	}
	return Info{name, info.Size(), info.ModTime()}, nil
}

// List implements Store.
func (f Folder) List(ctx context.Context) (blobs []Info, _ error) {
	err := fs.WalkDir(os.DirFS(string(f)), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.HasSuffix(name, DraftSuffix) {
			return unlessGone(err)
		}
		info, err := f.Stat(ctx, name)
		if err == nil {
			blobs = append(blobs, info)
		}
		return errors.Join(unlessGone(err), ctx.Err())
	})
	return blobs, err
}

// Remove implements Store.
func (f Folder) Remove(_ context.Context, name string) error {
	return unlessGone(os.Remove(f.path(name)))
}

func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
