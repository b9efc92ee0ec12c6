package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
)

const (
	connectTime = 5 * time.Second
	// statementTime is far more than any statement takes. It ends one whose connection has gone silent.
	statementTime = time.Minute
)

// postgres is a database that several servers may have open.
type postgres struct {
	config *pgx.ConnConfig
	db     *sql.DB
	// candidate is the connection that asks for the leader's lock, while this server stands by.
	candidate *pgx.Conn
}

func newPostgres(url string) (*postgres, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		// The library's message repeats the URL, and cannot find the password in a malformed one.
		return nil, errors.New("the store's URL cannot be used: write postgres://USER:PASSWORD@HOST:PORT/DATABASE with special characters escaped as %XX, and check its parameters and the files that they name")
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTime)
	if config.ValidateConnect == nil {
		config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite // of several hosts, pass over replicas
	}
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], "allot")
	config.RuntimeParams["client_encoding"] = "UTF8"
	db := stdlib.OpenDB(*config, stdlib.OptionAfterConnect(func(ctx context.Context, c *pgx.Conn) error {
		_, err := c.Exec(ctx, sessionSettings)
		return err
	}))
	db.SetMaxIdleConns(0) // closing a connection gives up its locks
	return &postgres{config: config, db: db}, nil
}

// sessionSettings make commits durable, keep a paused server from holding up
// vacuum, and keep a plan made for an empty table from scanning it once it has grown.
const sessionSettings = `
	SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
	SET idle_in_transaction_session_timeout = '30s';
	SET idle_session_timeout = 0;
	SET default_transaction_isolation = 'read committed';
	SET enable_seqscan = off;
	SET jit = off`

func (p *postgres) String() string {
	return fmt.Sprintf("the PostgreSQL database %q at %s:%d", cmp.Or(p.config.Database, p.config.User), p.config.Host, p.config.Port)
}

// open checks the database, and creates the tables if it is empty. It does not migrate an older schema,
// since an older server may still lead.
func (p *postgres) open(ctx context.Context) error {
	c, err := p.dial(ctx)
	if err != nil {
		return err
	}
	defer c.close()
	if err := c.exec("SELECT pg_advisory_lock($1, $2)", lockSpace, creatorLock); err != nil {
		return err
	}
	var encoding string
	var ours bool
	if err := c.query("SELECT current_setting('server_encoding'), to_regclass('store') IS NOT NULL", nil, []any{&encoding, &ours}, func() {}); err != nil {
		return err
	}
	if encoding != "UTF8" && encoding != "SQL_ASCII" {
		return fmt.Errorf("%s has the encoding %s, which cannot hold every name: create it with ENCODING 'UTF8'", p, encoding)
	}
	switch schema, err := p.readSchema(ctx); {
	case err != nil || ours:
		return err
	case schema.stored > 0:
		return fmt.Errorf("%s is %w, or is not a database of allot's: restore it from a backup, or name an empty one", p, ErrDamaged)
	default:
		if err := schema.migrate(ctx); err != nil {
			return fmt.Errorf("creating allot's tables in %s: %w", p, err)
		}
		return nil
	}
}

func (p *postgres) readSchema(ctx context.Context) (schema, error) {
	return readSchema(ctx, p.db, goose.DialectPostgres, "postgres", p.String())
}

func (p *postgres) dial(ctx context.Context) (*conn, error) {
	c, err := p.db.Conn(ctx)
	if err != nil {
		return nil, unreachable(err)
	}
	return &conn{
		sql:        c,
		statements: map[string]*sql.Stmt{},
		beginView:  "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
		bound:      func() (context.Context, context.CancelFunc) { return context.WithTimeout(ctx, statementTime) },
		explain: func(err error) error {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if isOpen(c) {
				return err
			}
			return unreachable(err)
		},
	}, nil
}

// unreachable returns ErrUnavailable with the failures of all hosts on one line. It does not wrap them,
// so that a timeout is not taken for the end of the caller's own context.
func unreachable(err error) error {
	return fmt.Errorf("%w: %s", ErrUnavailable, strings.Join(strings.Fields(err.Error()), " "))
}

func withPgx(c *sql.Conn, use func(*pgx.Conn) error) error {
	return c.Raw(func(driverConn any) error { return use(driverConn.(*stdlib.Conn).Conn()) })
}

func isOpen(c *sql.Conn) (open bool) {
	_ = withPgx(c, func(c *pgx.Conn) error { // fails only if c is closed
		open = !c.IsClosed()
		return nil
	})
	return open
}

// commit sends the statements in one round trip. PostgreSQL runs them as one transaction.
func (p *postgres) commit(writer *conn, b batch) error {
	var pipeline pgx.Batch
	for _, statement := range b {
		args, err := encode(statement.args)
		if err != nil {
			return err
		}
		pipeline.Queue(statement.sql, args...)
	}
	ctx, cancel := writer.bound()
	defer cancel()
	return withPgx(writer.sql, func(c *pgx.Conn) error { return c.SendBatch(ctx, &pipeline).Close() })
}

func (p *postgres) close() error {
	p.dropCandidate()
	return p.db.Close()
}
