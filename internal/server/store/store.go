package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allot/allot/internal/model/job"
)

// readers is how many Views can run at once.
const readers = 4

// Store is a database for as long as this server leads: one term. A write that
// fails ends the term, since it may have been stored all the same.
//
// Save and Load are for one goroutine, and the rest is safe for concurrent use. The
// Reader's methods wait for writes and hold them up; View does neither.
type Store struct {
	Reader

	database   *Database
	leadership leadership
	epoch      int64
	base       counters // as the term began
	last       counters
	jobCounter *counterFile         // nil without TrackLastJob
	renewed    map[job.ID]bool      // see RenewEnvironment
	numbers    batch                // see AddNumbers
	idleUntil  map[job.ID]time.Time // see AddIdleNotices
	expiring   sync.RWMutex         // see HoldExpiry
	erasures   atomic.Int64
	written    atomic.Int64

	term   context.Context
	end    context.CancelCauseFunc
	keeper sync.WaitGroup

	mu     sync.Mutex // for writer
	writer *conn
	idle   chan *conn // nil stands for one that is not dialled yet
}

// counters are the highest ids ever given out.
type counters struct {
	job     job.ID
	attempt job.AttemptID
}

// Lead begins a term, or returns ErrStandby. It migrates an older store, and
// never creates one. The last term must have resigned.
func (d *Database) Lead(ctx context.Context) (*Store, error) {
	leadership, err := d.backend.acquire(ctx)
	if err != nil {
		return nil, err
	}
	s := &Store{database: d, leadership: leadership, renewed: map[job.ID]bool{}, idle: make(chan *conn, readers)}
	s.Reader, s.idleUntil = Reader{s}, map[job.ID]time.Time{}
	for range readers {
		s.idle <- nil
	}
	s.term, s.end = context.WithCancelCause(context.Background())
	s.keeper.Go(func() { s.Fail(leadership.keep(s.term)) })
	defer context.AfterFunc(ctx, func() { s.Fail(context.Cause(ctx)) })()
	if err := s.begin(); err != nil {
		return nil, errors.Join(err, s.Resign())
	}
	return s, nil
}

// begin raises the epoch, which fences off every earlier term.
func (s *Store) begin() (err error) {
	s.writer, err = s.database.backend.dial(s.term)
	if err != nil {
		return err
	}
	if id, err := storeID(s.writer); err != nil {
		return err
	} else if id != s.database.id {
		return fmt.Errorf("%s now holds another store: put the right one back, or restart the server to use this one", s.database)
	}
	if err := s.leadership.prepare(s.term, s.writer); err != nil {
		return err
	}
	s.epoch, err = s.storedEpoch()
	if err != nil {
		return err
	}
	if err := s.write(batch{{sql: "UPDATE store SET epoch = epoch + 1"}}); err != nil {
		return err
	}
	s.epoch++
	fields := func(c *counters) []any { return []any{&c.job, &c.attempt} }
	s.last, err = first(collect(s, fields, "SELECT last_job, last_attempt FROM store"))
	if err != nil {
		return err
	}
	s.last.attempt = attemptBase(s.last.attempt, time.Now())
	s.base = s.last
	return s.checkOrigin()
}

func (s *Store) storedEpoch() (int64, error) {
	return first(values[int64](s, "SELECT epoch FROM store"))
}

// ID returns the store's random name.
func (s *Store) ID() string { return s.database.id }

// Epoch numbers the term among all of the store's.
func (s *Store) Epoch() int64 { return s.epoch }

// Done is closed once the term is known to be over.
func (s *Store) Done() <-chan struct{} { return s.term.Done() }

// Err says why the term is over, or is nil. It costs no I/O.
func (s *Store) Err() error {
	if err := s.leadership.held(); err != nil {
		s.Fail(err)
	}
	return context.Cause(s.term)
}

// Fail ends the term for a cause that its server cannot work around, unless it has already ended.
func (s *Store) Fail(cause error) {
	if !errors.Is(cause, ErrStandby) && !errors.Is(cause, ErrUnavailable) {
		cause = fmt.Errorf("%w: %w", ErrUnavailable, cause)
	}
	s.end(cause)
}

// confirm returns nil only if no other server had begun to lead when it was called.
func (s *Store) confirm() error {
	switch epoch, err := s.storedEpoch(); {
	case err != nil:
		s.Fail(err)
	case epoch != s.epoch:
		s.Fail(ErrStandby)
	}
	return s.Err()
}

// Resign ends the term, waits for the Views that are running, and lets another server lead.
func (s *Store) Resign() error {
	s.Fail(errors.New("this server has resigned"))
	s.keeper.Wait()
	var err error
	for range readers {
		err = errors.Join(err, (<-s.idle).close())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return errors.Join(err, s.jobCounter.close(), s.writer.close(), s.leadership.release())
}

// View calls read with a Reader that sees one committed state throughout.
func (s *Store) View(ctx context.Context, read func(Reader) error) (err error) {
	var c *conn
	select {
	case c = <-s.idle:
		defer func() { s.idle <- c }()
	case <-s.Done():
		return s.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
	if c == nil {
		c, err = s.database.backend.dial(s.term)
		if err != nil {
			return err
		}
	}
	err = c.view(func() error { return read(Reader{c}) })
	if errors.Is(err, ErrUnavailable) {
		_ = c.close() // it is broken
		c = nil
	}
	return err
}

func (s *Store) query(query string, args, targets []any, scanned func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.Err(); err != nil {
		return err
	}
	err := s.writer.query(query, args, targets, scanned)
	if errors.Is(err, ErrUnavailable) {
		s.Fail(err)
	}
	return err
}

// fence is the first statement of each write. If another term has begun, it violates fenceConstraint,
// which aborts the transaction. It also locks the epoch's row, so no term can begin until the commit.
const (
	fence           = "UPDATE store SET epoch = CASE WHEN epoch = $1 THEN epoch ELSE -1 END"
	fenceConstraint = "epoch_is_current"
)

// write stores all of b or none, and returns once it is on disk.
func (s *Store) write(b batch) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.Err(); err != nil {
		return err
	}
	switch err := s.leadership.commit(s.writer, append(batch{{fence, []any{s.epoch}}}, b...)); {
	case err == nil:
		s.written.Add(b.size())
		if slices.ContainsFunc(b, func(st statement) bool { return st.sql == deleteEnvironment }) {
			s.erasures.Add(1)
		}
		return nil
	case strings.Contains(err.Error(), fenceConstraint):
		s.Fail(ErrStandby)
	default:
		s.Fail(err)
	}
	return s.Err()
}
