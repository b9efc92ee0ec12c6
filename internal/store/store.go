// Package store keeps the core's records in SQL. Only opening a database and its
// migrations are particular to SQLite; the queries are portable.
package store

import (
	"context"
	"database/sql"
	"errors"
	"hash/crc32"

	"google.golang.org/protobuf/proto"

	"github.com/allot/allot/internal/convert"
	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/sched"
)

// ErrNotFound says that there is no such record.
var ErrNotFound = errors.New("not found")

// readers is how many Views can run at once.
const readers = 4

// Store is an open database. Save and the Reader's methods share one connection,
// so they are for one goroutine, which no other reader can hold up. Others use View.
type Store struct {
	Reader

	db      *sql.DB
	id      string
	last    counters
	idle    chan *conn
	readers int // how many connections idle holds when no View runs
}

// counters are the highest ids ever given out.
type counters struct {
	job     job.ID
	attempt job.AttemptID
}

func connect(ctx context.Context, db *sql.DB) (*Store, error) {
	writer, err := newConn(ctx, db)
	if err != nil {
		return nil, err
	}
	s := &Store{Reader: Reader{writer}, db: db, idle: make(chan *conn, readers)}
	err = writer.sql.QueryRowContext(ctx, "SELECT id, last_job, last_attempt FROM store").Scan(&s.id, &s.last.job, &s.last.attempt)
	for err == nil && s.readers < readers {
		var c *conn
		if c, err = newConn(ctx, db); err == nil {
			s.idle <- c
			s.readers++
		}
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// ID returns the store's random name. Ids mean something only within one store.
func (s *Store) ID() string { return s.id }

// Close waits for the Views that are running, and closes the database.
func (s *Store) Close() error {
	var err error
	for range s.readers {
		err = errors.Join(err, (<-s.idle).close())
	}
	close(s.idle)
	return errors.Join(err, s.conn.close(), s.db.Close())
}

// View calls read with a Reader that sees one committed state throughout. It is
// safe for concurrent use, and neither waits for Save nor holds it up.
func (s *Store) View(ctx context.Context, read func(Reader) error) error {
	select {
	case c, open := <-s.idle:
		if !open {
			return sql.ErrConnDone
		}
		defer func() { s.idle <- c }()
		return c.transact(func() error { return read(Reader{c}) })
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Save stores all of ready's records or none, and returns once they are on disk.
func (s *Store) Save(ready *sched.Ready) error {
	last := s.last
	for i := range ready.Jobs {
		last.job = max(last.job, ready.Jobs[i].ID)
	}
	for i := range ready.Attempts {
		last.attempt = max(last.attempt, ready.Attempts[i].ID)
	}
	err := s.conn.transact(func() error {
		if err := s.saveJobs(ready); err != nil {
			return err
		}
		if err := s.savePlacements(ready); err != nil || last == s.last {
			return err
		}
		return s.conn.exec("UPDATE store SET last_job = $1, last_attempt = $2", last.job, last.attempt)
	})
	if err == nil {
		s.last = last
	}
	return err
}

func (s *Store) saveJobs(ready *sched.Ready) error {
	submitted := map[job.ID]*job.Spec{}
	for _, record := range ready.Jobs {
		if err := jobs.put(s.conn, &Job{JobRecord: record, Name: record.Spec.Name}); err != nil {
			return err
		}
		if record.ID > s.last.job {
			submitted[record.ID] = record.Spec
			if err := s.saveSpec(record.ID, record.Spec); err != nil {
				return err
			}
		}
	}
	for _, record := range ready.Stages {
		stage := Stage{StageRecord: record}
		if spec := submitted[record.Job]; spec != nil {
			stage.Name = spec.Stages[record.Stage].Name // only a new row takes it
		}
		if err := stages.put(s.conn, &stage); err != nil {
			return err
		}
	}
	for i := range ready.Tasks {
		if err := tasks.putOrDelete(s.conn, &ready.Tasks[i], ready.Tasks[i].Deleted); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) saveSpec(id job.ID, spec *job.Spec) error {
	encoded, err := proto.Marshal(convert.SpecToAPI(spec))
	if err != nil {
		return err
	}
	return s.conn.exec("INSERT INTO specs (job, checksum, spec) VALUES ($1, $2, $3)", id, crc32.ChecksumIEEE(encoded), encoded)
}

func (s *Store) savePlacements(ready *sched.Ready) error {
	for i := range ready.Attempts {
		if err := attempts.put(s.conn, &ready.Attempts[i]); err != nil {
			return err
		}
	}
	for i := range ready.Nodes {
		if err := nodes.putOrDelete(s.conn, &ready.Nodes[i], ready.Nodes[i].Deleted); err != nil {
			return err
		}
	}
	for i := range ready.Holds {
		if err := holds.putOrDelete(s.conn, &ready.Holds[i], ready.Holds[i].Deleted); err != nil {
			return err
		}
	}
	return nil
}

// Load returns what the core needs to carry on: all but the jobs that have ended.
func (s *Store) Load() (snapshot sched.Snapshot, err error) {
	snapshot = sched.Snapshot{LastJob: s.last.job, LastAttempt: s.last.attempt}
	if snapshot.Nodes, err = nodes.list(s.conn, "ORDER BY seq"); err != nil {
		return snapshot, err
	}
	if snapshot.Holds, err = holds.list(s.conn, "ORDER BY id"); err != nil {
		return snapshot, err
	}
	live, err := values[job.ID](s.conn, "SELECT id FROM jobs WHERE "+isLive+" ORDER BY id")
	if err != nil {
		return snapshot, err
	}
	for _, id := range live {
		stored, err := s.JobSnapshot(id)
		if err != nil {
			return snapshot, err
		}
		snapshot.Jobs = append(snapshot.Jobs, *stored)
	}
	return snapshot, nil
}
