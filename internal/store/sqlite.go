package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/pressly/goose/v3"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// ErrDamaged is wrapped by errors that say where a database is damaged, and what to do.
var ErrDamaged = errors.New("damaged")

const salvageAdvice = "restore it from a backup, or salvage it with the .recover command of sqlite3"

//go:embed migrations/sqlite/*.sql
var migrations embed.FS

// Open opens the SQLite database at path, which the caller must have to itself.
// It creates one if there is none and migrates an older one. One that is damaged
// or newer is refused.
func Open(ctx context.Context, path string, log *slog.Logger) (*Store, error) {
	// Where there is no fdatasync, commits are as durable but slower.
	_, _ = sqlite.Fdatasync(true)
	if err := prepareFiles(ctx, path, log); err != nil {
		return nil, err
	}
	db, err := openSQLite(path)
	if err != nil {
		return nil, err
	}
	s, err := open(ctx, db, path)
	if err == nil {
		return s, nil
	}
	if cause, ok := errors.AsType[*sqlite.Error](err); ok {
		if code := cause.Code() & 0xff; code == sqlite3.SQLITE_CORRUPT || code == sqlite3.SQLITE_NOTADB {
			err = damaged(path, cause.Error())
		} else {
			err = fmt.Errorf("%s: %w", path, err)
		}
	}
	return nil, errors.Join(err, db.Close())
}

func open(ctx context.Context, db *sql.DB, path string) (*Store, error) {
	var finding string
	if err := db.QueryRowContext(ctx, "PRAGMA quick_check(1)").Scan(&finding); err != nil {
		return nil, err
	}
	if finding != "ok" {
		return nil, damaged(path, finding[strings.LastIndex(finding, "\n")+1:])
	}
	var ours bool
	if err := db.QueryRowContext(ctx, "SELECT COUNT(*) FROM sqlite_schema WHERE name = 'store'").Scan(&ours); err != nil {
		return nil, err
	}
	if !ours {
		return nil, fmt.Errorf("%s is not a database of allot's: move it away", path)
	}
	if err := migrate(ctx, db, path); err != nil {
		return nil, err
	}
	// What is left of a torn commit would look like damage after the next crash.
	if _, err := db.ExecContext(ctx, "PRAGMA wal_checkpoint(TRUNCATE)"); err != nil {
		return nil, err
	}
	return connect(ctx, db)
}

func damaged(path, finding string) error {
	return fmt.Errorf("%s is %w (%s): %s; to start afresh, move it away with the files of its name beside it", path, ErrDamaged, finding, salvageAdvice)
}

func openSQLite(path string) (*sql.DB, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	pragmas := url.Values{"_pragma": {"busy_timeout(5000)", "journal_mode(WAL)", "synchronous(FULL)", "journal_size_limit(16777216)"}}
	source := url.URL{Scheme: "file", Path: path, RawQuery: pragmas.Encode()}
	return sql.Open("sqlite", source.String())
}

// prepareFiles creates a database that is missing, and catches the damage that
// SQLite would pass over in silence.
func prepareFiles(ctx context.Context, path string, log *slog.Logger) error {
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		if wal, err := os.Stat(path + walSuffix); err == nil && wal.Size() > 0 {
			return damaged(path, "it is missing, but its write-ahead log is there")
		}
		return create(ctx, path)
	case err != nil:
		return err
	case info.Size() == 0:
		return damaged(path, "it is empty")
	}
	return checkWAL(path, log)
}

// create builds a database under another name first, so that a crash cannot
// leave half of one, and an empty file is always damage.
func create(ctx context.Context, path string) error {
	draft := path + ".new"
	// SQLite discards the log of an empty file, and gives new logs the file's mode.
	if err := os.WriteFile(draft, nil, 0o600); err != nil {
		return err
	}
	db, err := openSQLite(draft)
	if err != nil {
		return err
	}
	if err = migrate(ctx, db, draft); err == nil {
		_, err = db.ExecContext(ctx, "INSERT INTO store (id, last_job, last_attempt) VALUES ($1, 0, 0); PRAGMA wal_checkpoint(TRUNCATE)", rand.Text())
	}
	if err := errors.Join(err, db.Close()); err != nil {
		return fmt.Errorf("creating %s: %w", path, err)
	}
	if err := os.Rename(draft, path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func migrate(ctx context.Context, db *sql.DB, path string) error {
	files, err := fs.Sub(migrations, "migrations/sqlite")
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectSQLite3, db, files, goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return err
	}
	switch stored, known, err := provider.GetVersions(ctx); {
	case err != nil:
		return err
	case stored > known:
		return fmt.Errorf("%s has schema version %d, but this allot knows only up to %d: run the newer allot that wrote it", path, stored, known)
	}
	_, err = provider.Up(ctx)
	return err
}
