package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/pressly/goose/v3"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

const salvageAdvice = "restore it from a backup, or salvage it with the .recover command of sqlite3"

// sqliteFile is a database that one server has to itself, so it is both the backend and the leadership.
// Each term opens and checks the files anew.
type sqliteFile struct {
	path string
	log  *slog.Logger

	mu    sync.Mutex
	db    *sql.DB                // nil between terms
	files map[string]fs.FileInfo // those that the term writes to, by path

	commits int64        // the count of commits, as in the table named store
	synced  *counterFile // the same count, kept outside the database
}

func (f *sqliteFile) String() string { return f.path }

func (f *sqliteFile) open(ctx context.Context) error {
	// Where there is no fdatasync, commits are as durable but slower.
	_, _ = sqlite.Fdatasync(true)
	if _, err := os.Stat(f.path); errors.Is(err, fs.ErrNotExist) {
		if wal, err := os.Stat(f.path + walSuffix); err == nil && wal.Size() > 0 {
			return damaged(f.path, "it is missing, but its write-ahead log is there")
		}
		if err := create(ctx, f.path); err != nil {
			return err
		}
	}
	return f.connect(ctx)
}

func (f *sqliteFile) connect(ctx context.Context) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.db != nil {
		return nil
	}
	// These catch the damage that SQLite would pass over in silence.
	if info, err := os.Stat(f.path); err != nil {
		return err
	} else if info.Size() == 0 {
		return damaged(f.path, "it is empty")
	}
	if err := checkWAL(f.path, f.log); err != nil {
		return err
	}
	db, err := openSQLite(f.path)
	if err != nil {
		return err
	}
	err = checkAndMigrate(ctx, db, f.path)
	if err == nil {
		err = f.markInUse(ctx, db)
	}
	if err == nil {
		f.db = db
		return nil
	}
	if cause, ok := errors.AsType[*sqlite.Error](err); ok {
		if code := cause.Code() & 0xff; code == sqlite3.SQLITE_CORRUPT || code == sqlite3.SQLITE_NOTADB {
			err = damaged(f.path, cause.Error())
		} else {
			err = fmt.Errorf("%s: %w", f.path, err)
		}
	}
	return errors.Join(err, db.Close())
}

func checkAndMigrate(ctx context.Context, db *sql.DB, path string) error {
	var finding string
	if err := db.QueryRowContext(ctx, "PRAGMA quick_check(1)").Scan(&finding); err != nil {
		return err
	}
	if finding != "ok" {
		return damaged(path, finding[strings.LastIndex(finding, "\n")+1:])
	}
	var ours bool
	if err := db.QueryRowContext(ctx, "SELECT COUNT(*) FROM sqlite_schema WHERE name = 'store'").Scan(&ours); err != nil {
		return err
	}
	if !ours {
		return fmt.Errorf("%s is not a database of allot's: move it away", path)
	}
	return migrate(ctx, db, path)
}

// dial returns a connection whose statements have no context. All are short, and one that can be
// cancelled costs a goroutine.
func (f *sqliteFile) dial(ctx context.Context) (*conn, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.db == nil {
		return nil, ErrUnavailable
	}
	c, err := f.db.Conn(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %s: %w", ErrUnavailable, f.path, err)
	}
	return &conn{
		sql:        c,
		statements: map[string]*sql.Stmt{},
		beginView:  "BEGIN",
		bound:      func() (context.Context, context.CancelFunc) { return context.Background(), func() {} },
		explain:    func(err error) error { return fmt.Errorf("%s: %w", f.path, err) },
	}, nil
}

func (f *sqliteFile) acquire(ctx context.Context) (leadership, error) { return f, f.connect(ctx) }

func (f *sqliteFile) keep(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func (f *sqliteFile) held() error { return nil }

func (f *sqliteFile) prepare(context.Context, *conn) (err error) {
	f.files = map[string]fs.FileInfo{}
	for _, path := range []string{f.path, f.path + walSuffix} {
		f.files[path], err = os.Stat(path)
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *sqliteFile) commit(writer *conn, b batch) error {
	err := writer.transact("BEGIN", func() error {
		for _, statement := range b {
			if err := writer.exec(statement.sql, statement.args...); err != nil {
				return err
			}
		}
		return writer.exec("UPDATE store SET commits = commits + 1")
	})
	// SQLite would go on writing to a file that has been deleted, so check that the files are still there.
	for path, opened := range f.files {
		if now, statErr := os.Stat(path); err == nil && (statErr != nil || !os.SameFile(opened, now)) {
			return fmt.Errorf("%s has been moved, deleted or replaced", path)
		}
	}
	if err != nil {
		return err
	}
	f.commits++
	return f.synced.set(f.commits)
}

func (f *sqliteFile) origin(*conn) (string, error) { return "", nil }

// scrub empties the write-ahead log, whose older frames hold pages as they were. In the
// database itself, secure_delete has cleared them.
func (f *sqliteFile) scrub(_ context.Context, s *Store) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.Err(); err != nil {
		return false, err
	}
	// Commits wait meanwhile, so this does not wait for a long reader, such as a backup.
	if err := s.writer.exec("PRAGMA busy_timeout = 20"); err != nil {
		return false, err
	}
	var busy bool
	var frames, moved int
	err := s.writer.query("PRAGMA wal_checkpoint(TRUNCATE)", nil, []any{&busy, &frames, &moved}, func() {})
	return !busy, errors.Join(err, s.writer.exec("PRAGMA busy_timeout = 5000"))
}

func (f *sqliteFile) release() error { return f.close() }

func (f *sqliteFile) close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	db := f.db
	f.db = nil
	if db == nil {
		return nil
	}
	// This can fail, as on a full disk. The only harm is that a copy of the database made now would look
	// damaged if it were restored later.
	_, _ = db.ExecContext(context.Background(), "UPDATE store SET in_use = FALSE")
	return errors.Join(db.Close(), f.synced.close())
}

func damaged(path, finding string) error {
	return fmt.Errorf("%s is %w (%s): %s; to start afresh, move it away with the files of its name beside it", path, ErrDamaged, finding, salvageAdvice)
}

func openSQLite(path string) (*sql.DB, error) {
	return openWith(path, url.Values{"_pragma": {"busy_timeout(5000)", "journal_mode(WAL)", "synchronous(FULL)", "secure_delete(ON)", "journal_size_limit(16777216)"}})
}

// openWith opens an SQLite file with the given options. It never creates one.
func openWith(path string, options url.Values) (*sql.DB, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	options.Set("mode", "rw")
	source := url.URL{Scheme: "file", Path: path, RawQuery: options.Encode()}
	return sql.Open("sqlite", source.String())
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
	err = migrate(ctx, db, draft)
	if err == nil {
		_, err = db.ExecContext(ctx, "INSERT INTO store (id) VALUES ($1); PRAGMA wal_checkpoint(TRUNCATE)", rand.Text())
	}
	if err := errors.Join(err, db.Close()); err != nil {
		return fmt.Errorf("creating %s: %w", path, err)
	}
	return renameDurably(draft, path)
}

func renameDurably(draft, path string) error {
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
	schema, err := readSchema(ctx, db, goose.DialectSQLite3, "sqlite", path)
	if err != nil {
		return err
	}
	return schema.migrate(ctx)
}
