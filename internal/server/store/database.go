// Package store keeps the core's records in SQLite or PostgreSQL. Only connecting, leading, committing
// and the migrations differ; both run the same queries.
//
// A Database is open for as long as its server runs. Lead gives a Store, which lasts for one term.
//
// Where things are:
//
//	opening and leading   database, store, migrate, rollback, counter
//	SQLite                sqlite, wal, backup
//	PostgreSQL            postgres, postgres_lock
//	records as rows       rows, table, value, conn
//	the core's state      save, load, read, environments
//	other records         access, browser, pool, archives
//	removing              retention, holdings
package store

import (
	"context"
	"crypto/cipher"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"strings"

	"github.com/pressly/goose/v3"

	"github.com/allot/allot/internal/base/pace"
)

// Errors of this package wrap these.
var (
	ErrNotFound = errors.New("not found")
	// ErrRemoved says that a job has outlasted the retention, or was lost in a rollback.
	ErrRemoved = errors.New("removed")
	// ErrDamaged is wrapped in a message that says where the database is damaged, and what to do.
	ErrDamaged = errors.New("damaged")
	// ErrNewer says that a later release has written the database.
	ErrNewer = errors.New("run the newer allot that wrote it")
	// ErrStandby says that another server leads.
	ErrStandby = errors.New("another server leads")
	// ErrUnavailable says that the database cannot be used for now.
	ErrUnavailable = errors.New("the database is unavailable")
)

//go:embed migrations
var migrations embed.FS

// backend is what differs between the two kinds of database. Its String is fit for logs.
type backend interface {
	fmt.Stringer
	// open checks the database, and creates it if there is none.
	open(ctx context.Context) error
	// dial returns a connection, whose statements fail once ctx has ended.
	dial(ctx context.Context) (*conn, error)
	// acquire makes this server the only one to lead, or returns ErrStandby.
	acquire(ctx context.Context) (leadership, error)
	close() error
}

// leadership is one server's exclusive right to write a database.
type leadership interface {
	// keep maintains that right until ctx ends, or returns how it was lost.
	keep(ctx context.Context) error
	// held returns an error once the right may have passed to another server. It does no I/O.
	held() error
	// prepare makes the database ready for writer, and migrates it.
	prepare(ctx context.Context, writer *conn) error
	// commit runs the statements in one transaction.
	commit(writer *conn, b batch) error
	// origin names this copy of the database, or is empty if copies cannot be told apart.
	origin(writer *conn) (string, error)
	// scrub is Store.Scrub.
	scrub(ctx context.Context, s *Store) (bool, error)
	release() error
}

// Database is where a store lives. Of the servers that have it open, one at a time leads.
type Database struct {
	noticed pace.Signal // see Store.Noticed
	backend backend
	id      string
	log     *slog.Logger
	seal    cipher.AEAD // nil without SealEnvironments
}

// Open opens the database at a postgres:// URL, or else the SQLite database at a
// path, which the caller must have to itself. It creates the store if there is none.
// One that is damaged or newer is refused.
func Open(ctx context.Context, location string, log *slog.Logger) (_ *Database, err error) {
	d := &Database{noticed: pace.NewSignal(), backend: &sqliteFile{path: location, log: log}, log: log}
	if strings.HasPrefix(location, "postgres://") || strings.HasPrefix(location, "postgresql://") {
		d.backend, err = newPostgres(location)
		if err != nil {
			return nil, err
		}
	}
	err = d.backend.open(ctx)
	if err == nil {
		err = d.use(ctx, func(c *conn) (err error) {
			d.id, err = storeID(c)
			return err
		})
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func storeID(c *conn) (string, error) {
	id, err := first(values[string](c, "SELECT id FROM store"))
	if errors.Is(err, ErrNotFound) {
		return "", fmt.Errorf("the database is %w, for its table store is empty: restore it from a backup", ErrDamaged)
	}
	return id, err
}

// ID returns the store's random name. Ids mean something only within one store.
func (d *Database) ID() string { return d.id }

// String says where the database is, without any password.
func (d *Database) String() string { return d.backend.String() }

// Shared reports whether servers on other machines may lead the database.
func (d *Database) Shared() bool {
	_, shared := d.backend.(*postgres)
	return shared
}

// Close closes the database, once its last Store has resigned.
func (d *Database) Close() error { return d.backend.close() }

func (d *Database) use(ctx context.Context, work func(*conn) error) error {
	c, err := d.backend.dial(ctx)
	if err != nil {
		return err
	}
	return errors.Join(work(c), c.close())
}

// Secret returns the secret of that name, first storing what create returns if
// there is none. Since a secret never changes, any server may do so, and all get the same.
func (d *Database) Secret(ctx context.Context, name string, create func() ([]byte, error)) (secret []byte, err error) {
	err = d.use(ctx, func(c *conn) error {
		const query = "SELECT value FROM secrets WHERE name = $1"
		secret, err = first(values[[]byte](c, query, name))
		if !errors.Is(err, ErrNotFound) {
			return err
		}
		secret, err = create()
		if err != nil {
			return err
		}
		if err := c.exec("INSERT INTO secrets (name, value) VALUES ($1, $2) ON CONFLICT (name) DO NOTHING", name, secret); err != nil {
			return err
		}
		secret, err = first(values[[]byte](c, query, name))
		return err
	})
	return secret, err
}

// schema is the migrations of one database.
type schema struct {
	provider *goose.Provider
	stored   int64 // the database's version
}

// readSchema reads a database's version, and refuses one that a later release has migrated.
func readSchema(ctx context.Context, db *sql.DB, dialect goose.Dialect, folder, name string) (schema, error) {
	files, err := fs.Sub(migrations, "migrations/"+folder)
	if err != nil {
		return schema{}, err
	}
	provider, err := goose.NewProvider(dialect, db, files, goose.WithDisableGlobalRegistry(true), goose.WithGoMigrations(goMigrations()...))
	if err != nil {
		return schema{}, err
	}
	stored, known, err := provider.GetVersions(ctx)
	if err == nil && stored > known {
		err = fmt.Errorf("%s has schema version %d, but this allot knows only up to %d: %w", name, stored, known, ErrNewer)
	}
	return schema{provider, stored}, err
}

func (s schema) migrate(ctx context.Context) error {
	_, err := s.provider.Up(ctx)
	return err
}
