package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
)

// Backup copies the SQLite database at path, as of one commit, to a new file that
// only its owner can read. A server may be running on it, and is not held up.
func Backup(ctx context.Context, path, target string) (err error) {
	if _, err := os.Stat(path); err != nil {
		return err
	}
	// Until the copy is whole, the target is an empty file, which no server would take.
	placeholder, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists: a backup never replaces a file", target)
	} else if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = os.Remove(target) // err says what matters
		}
	}()
	draft, err := os.CreateTemp(filepath.Dir(target), ".allot-backup-")
	if err := errors.Join(err, placeholder.Close()); err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	defer draft.Close()
	if err := copyDatabase(ctx, path, draft.Name()); err != nil {
		return fmt.Errorf("copying %s to %s: %w", path, target, err)
	}
	if err := draft.Sync(); err != nil {
		return err
	}
	return renameDurably(draft.Name(), target)
}

func copyDatabase(ctx context.Context, path, draft string) error {
	run := func(path, statement string, args ...any) error {
		db, err := openWith(path, url.Values{"_pragma": {"busy_timeout(5000)"}})
		if err != nil {
			return err
		}
		_, err = db.ExecContext(ctx, statement, args...)
		return errors.Join(err, db.Close())
	}
	draft, err := filepath.Abs(draft)
	if err != nil {
		return err
	}
	if err := run(path, "VACUUM INTO $1", draft); err != nil {
		return err
	}
	return run(draft, "UPDATE store SET is_backup = TRUE")
}

// IDOfBackup returns the store's id in a file that Backup has made. It fails if the file is damaged.
func IDOfBackup(ctx context.Context, path string) (id string, _ error) {
	db, err := openWith(path, url.Values{})
	if err != nil {
		return "", err
	}
	defer db.Close()
	var verdict string
	const query = "SELECT id, (SELECT quick_check FROM pragma_quick_check LIMIT 1) FROM store"
	if err := db.QueryRowContext(ctx, query).Scan(&id, &verdict); err != nil {
		return "", fmt.Errorf("the backup holds no sound database of allot's: %w", err)
	}
	if verdict != "ok" {
		return "", fmt.Errorf("the backup is %w: %s", ErrDamaged, verdict)
	}
	return id, nil
}
