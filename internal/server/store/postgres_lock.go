package store

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/allot/allot/internal/base/pace"
)

// These are the advisory locks. Each belongs to one database, and is freed when its session ends.
const (
	lockSpace   = 0x616c6c6f // "allo"
	leaderLock  = 1          // the leader holds it, on a connection that carries nothing but heartbeats
	writerLock  = 2          // marks the leader's writing connection
	creatorLock = 3          // held while a server looks for the tables, or creates them
)

// The leader sends a heartbeat every beatEvery. PostgreSQL ends a session that has sent none for
// lockTime, and so frees its lock. The leader gives up sooner: leadTime after it sent the last
// heartbeat that was answered.
const (
	beatEvery = 250 * time.Millisecond
	leadTime  = 3 * time.Second
	lockTime  = 4 * time.Second
)

var errSilent = fmt.Errorf("%w: this server was paused, or PostgreSQL did not answer, for %s", ErrUnavailable, leadTime)

// postgresLock is the leadership of a PostgreSQL database, which lasts while its session holds
// leaderLock.
type postgresLock struct {
	*postgres

	session *pgx.Conn
	until   atomic.Pointer[time.Time]
}

func (p *postgres) acquire(ctx context.Context) (_ leadership, err error) {
	if p.candidate == nil {
		config := p.config.Copy()
		config.RuntimeParams["idle_session_timeout"] = fmt.Sprint(lockTime.Milliseconds())
		config.DefaultQueryExecMode = pgx.QueryExecModeSimpleProtocol // so that the session is idle after each message
		p.candidate, err = pgx.ConnectConfig(ctx, config)
		if err != nil {
			return nil, unreachable(err)
		}
	}
	until := time.Now().Add(leadTime)
	ctx, cancel := context.WithDeadline(ctx, until)
	defer cancel()
	var locked bool
	if err := p.candidate.QueryRow(ctx, "SELECT pg_try_advisory_lock($1::int, $2::int)", lockSpace, leaderLock).Scan(&locked); err != nil {
		p.dropCandidate()
		return nil, unreachable(err)
	} else if !locked {
		return nil, ErrStandby
	}
	// The last leader may be paused within a write, and would keep the epoch's row locked for as long. So
	// its writing connection is ended.
	if _, err := p.candidate.Exec(ctx, endLastWriter, lockSpace, writerLock); err != nil {
		p.dropCandidate()
		return nil, unreachable(err)
	}
	lock := &postgresLock{postgres: p, session: p.candidate}
	lock.until.Store(&until)
	p.candidate = nil
	return lock, nil
}

// HasLeader reports whether some server leads the store, which must be in PostgreSQL.
func (d *Database) HasLeader(ctx context.Context) (led bool, err error) {
	err = d.use(ctx, func(c *conn) error {
		led, err = first(values[bool](c, "SELECT count(*) > 0"+fromHolders, lockSpace, leaderLock))
		return err
	})
	return led, err
}

const endLastWriter = "SELECT pg_terminate_backend(pid)" + fromHolders

// fromHolders selects the sessions that have one of the advisory locks.
const fromHolders = `
	FROM pg_locks
	WHERE locktype = 'advisory' AND classid = $1 AND objid = $2 AND objsubid = 2
	AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`

func (p *postgres) dropCandidate() {
	if p.candidate != nil {
		hangUp(p.candidate)
		p.candidate = nil
	}
}

func hangUp(c *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), beatEvery)
	defer cancel()
	_ = c.Close(ctx) // it closes the socket in any case
}

func (l *postgresLock) keep(ctx context.Context) error {
	for pace.Sleep(ctx, beatEvery) {
		if err := l.beat(ctx); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (l *postgresLock) beat(ctx context.Context) error {
	ctx, cancel := context.WithDeadline(ctx, *l.until.Load())
	defer cancel()
	until := time.Now().Add(leadTime)
	switch err := l.session.Ping(ctx); {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return errSilent
	case err != nil:
		return unreachable(err)
	}
	l.until.Store(&until)
	return nil
}

func (l *postgresLock) held() error {
	if time.Now().After(*l.until.Load()) {
		return errSilent
	}
	return nil
}

func (l *postgresLock) prepare(ctx context.Context, writer *conn) error {
	if err := writer.exec("SELECT pg_advisory_lock($1, $2)", lockSpace, writerLock); err != nil {
		return err
	}
	schema, err := l.readSchema(ctx)
	if err != nil {
		return err
	}
	return schema.migrate(ctx)
}

func (l *postgresLock) release() error {
	hangUp(l.session)
	return nil
}

// origin identifies this copy of the database. It changes when a replica is promoted, which begins a
// timeline. It also changes when a dump is restored, which makes the tables anew, in the same
// installation or another.
func (l *postgresLock) origin(writer *conn) (string, error) {
	const query = `SELECT system_identifier || '/' || substr(pg_walfile_name(pg_current_wal_lsn()), 1, 8) || '/' || 'store'::regclass::oid
		FROM pg_control_system()`
	origin, err := first(values[string](writer, query))
	if err != nil && !errors.Is(err, ErrUnavailable) {
		return "", nil // some hosted services have no log of PostgreSQL's kind, or do not show it
	}
	return origin, err
}

// scrub has PostgreSQL reuse the room of dead rows, or give it back. It has no way to
// clear that room, or its write-ahead log.
func (l *postgresLock) scrub(ctx context.Context, _ *Store) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, statementTime)
	defer cancel()
	_, err := l.db.ExecContext(ctx, "VACUUM (SKIP_LOCKED) environments")
	return err == nil, err
}
