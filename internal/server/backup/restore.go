package backup

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/allot/allot/internal/files/blob"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/server/store"
)

// sqliteHeader begins every SQLite database.
const sqliteHeader = "SQLite format 3\x00"

// Restore brings back a backup, which is an archive or a database alone. No server may be running in the home.
//
// It deletes nothing. The folders keep the files that they have, unless the backup has more of one. The home's
// database is replaced last, and moves to a new folder, whose path is returned. That is empty if there was none.
func Restore(ctx context.Context, h home.Home, folders home.Folders, source io.Reader) (replaced string, _ error) {
	lock, err := h.Lock()
	if err != nil {
		return "", err
	}
	defer lock.Close()
	draft := h.Database() + blob.DraftSuffix
	defer os.Remove(draft)
	content := bufio.NewReaderSize(source, 1<<20)
	if header, _ := content.Peek(len(sqliteHeader)); string(header) == sqliteHeader {
		err = writeFile(draft, content)
	} else {
		err = unpack(ctx, tar.NewReader(content), folders, draft)
	}
	if err == nil {
		_, err = store.IDOfBackup(ctx, draft)
	}
	if err != nil {
		return "", fmt.Errorf("the database stays as it was: %w", err)
	}
	syscall.Sync() // once for all the files, of which there may be millions
	replaced, err = moveAside(h)
	if err != nil {
		return replaced, err
	}
	return replaced, blob.Folder(h).Put(ctx, filepath.Base(h.Database()), draft)
}

// unpack puts an archive's files in the folders, and its database at a path.
func unpack(ctx context.Context, archive *tar.Reader, folders home.Folders, database string) error {
	for ctx.Err() == nil {
		entry, err := archive.Next()
		if err != nil {
			return fmt.Errorf("this is not a whole backup of allot's: %w", err)
		}
		if entry.Name == databaseName {
			return writeFile(database, archive)
		}
		kind, name, _ := strings.Cut(entry.Name, "/")
		folder := byKind(folders)[kind]
		if folder == "" || !filepath.IsLocal(name) || entry.Typeflag != tar.TypeReg {
			return fmt.Errorf("this is not a backup of allot's: it holds %q", entry.Name)
		}
		if err := restoreFile(filepath.Join(folder, name), entry, archive); err != nil {
			return fmt.Errorf("%s: %w", entry.Name, err)
		}
	}
	return ctx.Err()
}

// restoreFile keeps a file that is there and no shorter. A blob never changes, and a log only grows.
func restoreFile(path string, entry *tar.Header, content io.Reader) error {
	if info, err := os.Stat(path); err == nil && info.Size() >= entry.Size {
		return nil
	}
	draft := path + blob.DraftSuffix
	defer os.Remove(draft)
	if err := writeFile(draft, content); err != nil {
		return err
	}
	return cmp.Or(os.Chtimes(draft, time.Time{}, entry.ModTime), os.Rename(draft, path)) // the budgets remove the oldest first
}

func writeFile(path string, content io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return cmp.Or(err, file.Close())
}

// moveAside moves the files of the home's database, if it has any, to a new folder.
func moveAside(h home.Home) (folder string, err error) {
	for _, suffix := range []string{"", "-wal", "-shm"} {
		path := h.Database() + suffix
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if folder == "" {
			folder, err = os.MkdirTemp(string(h), "before-restore-")
			if err != nil {
				return "", err
			}
		}
		if err := os.Rename(path, filepath.Join(folder, filepath.Base(path))); err != nil {
			return folder, err
		}
	}
	return folder, nil
}
