// Package backup copies all of a server's state to one file, and brings it back.
//
// The file is a plain tar archive. It holds logs/ID, snapshots/ID and files/ID, where ID is the store's, and
// then allot.db. Since the database comes last, an archive that has it is whole.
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
	"path"
	"path/filepath"

	"github.com/allot/allot/internal/files/blob"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/server/store"
)

const databaseName = "allot.db"

// byKind returns the folders by the names that they have in an archive.
func byKind(f home.Folders) map[string]string {
	return map[string]string{"logs": f.Logs, "snapshots": f.Snapshots, "files": f.Files()}
}

// Write copies a home's SQLite database and its folders to a new file that only its owner can read. A server
// may be running on them. The database is copied first, so whatever it refers to is already in the folders.
func Write(ctx context.Context, h home.Home, folders home.Folders, target string) error {
	if _, err := os.Lstat(target); err == nil {
		return fmt.Errorf("%s exists: a backup never replaces a file", target)
	}
	drafts, err := os.MkdirTemp(filepath.Dir(target), ".allot-backup-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(drafts)
	database := filepath.Join(drafts, databaseName)
	if err := store.Backup(ctx, h.Database(), database); err != nil {
		return err
	}
	id, err := store.IDOfBackup(ctx, database)
	if err != nil {
		return err
	}
	draft, err := os.CreateTemp(drafts, "")
	if err != nil {
		return err
	}
	defer draft.Close()
	buffered := bufio.NewWriterSize(draft, 1<<20)
	archive := tar.NewWriter(buffered)
	for kind, folder := range byKind(folders) {
		if err := addFolder(ctx, archive, path.Join(kind, id), filepath.Join(folder, id)); err != nil {
			return err
		}
	}
	if err := cmp.Or(addFile(ctx, archive, databaseName, database), archive.Close(), buffered.Flush()); err != nil {
		return err
	}
	return blob.Folder(filepath.Dir(target)).Put(ctx, filepath.Base(target), draft.Name())
}

func addFolder(ctx context.Context, archive *tar.Writer, name, folder string) error {
	files, err := blob.Folder(folder).List(ctx)
	for i := 0; err == nil && i < len(files); i++ {
		err = addFile(ctx, archive, path.Join(name, files[i].Name), filepath.Join(folder, files[i].Name))
		if errors.Is(err, fs.ErrNotExist) { // the server has removed it meanwhile
			err = nil
		}
	}
	return err
}

// addFile adds a file as it is now. A log may grow meanwhile.
func addFile(ctx context.Context, archive *tar.Writer, name, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&tar.Header{Name: name, Size: info.Size(), Mode: 0o600, ModTime: info.ModTime()}); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { file.Close() })()
	if _, err := io.CopyN(archive, file, info.Size()); err != nil {
		return fmt.Errorf("copying %s: %w", path, cmp.Or(ctx.Err(), err))
	}
	return ctx.Err()
}
