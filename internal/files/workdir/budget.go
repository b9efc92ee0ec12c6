package workdir

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/allot/allot/internal/files/tasklog"
)

// reservationLife is how long an upload keeps its room after its last piece, while no job uses the
// archive.
const reservationLife = time.Minute

// ErrNoRoom means that an upload would break the budget, whatever might be removed for it.
var ErrNoRoom = errors.New("no room within the server's snapshot_budget")

// Use says which user an archive belongs to, and whether a job that has not ended needs it.
type Use struct {
	User string
	Live bool
}

// Budget bounds a store's bytes.
type Budget struct {
	Bytes int64
	// Uses returns the archives that jobs refer to. It is called only if the store is more than half full.
	Uses func() (map[Key]Use, error)
}

// reservation is the room set aside for an archive that is being uploaded, or has just been uploaded.
type reservation struct {
	user    string
	size    int64
	renewed time.Time
}

// Reserve makes room for an upload, and must be called before each Add. It removes only archives that
// no live job needs, each from the user who has the most bytes at that point.
//
// So that nobody can shut the others out, a user's live archives may take only half of the room that
// the other users' live archives leave. A user's only live archive may take all of that room.
func (s *Store) Reserve(ctx context.Context, u Upload, budget Budget) error {
	key := KeyOf(u.User, u.Digest)
	if s.renewReservation(key, u.Size) {
		return nil
	}
	s.sweeping.Lock()
	defer s.sweeping.Unlock()
	s.reserving.Lock()
	defer s.reserving.Unlock()
	delete(s.reserved, key)
	if err := s.makeRoom(ctx, key, u, budget); err != nil {
		return err
	}
	if s.reserved == nil {
		s.reserved = map[Key]reservation{}
	}
	s.reserved[key] = reservation{u.User, u.Size, time.Now()}
	return nil
}

func (s *Store) renewReservation(key Key, size int64) (had bool) {
	s.reserving.Lock()
	defer s.reserving.Unlock()
	r, had := s.reserved[key]
	if !had || r.size != size || time.Since(r.renewed) > reservationLife {
		return false
	}
	r.renewed = time.Now()
	s.reserved[key] = r
	return true
}

func (s *Store) endReservation(key Key) {
	s.reserving.Lock()
	defer s.reserving.Unlock()
	delete(s.reserved, key)
}

func (s *Store) makeRoom(ctx context.Context, key Key, u Upload, budget Budget) error {
	c, err := s.survey(ctx, budget, key, u.Size)
	if err != nil || c.uses[key].Live {
		return err
	}
	mine := c.needed.Of(u.User)
	room := budget.Bytes - (c.needed.Total() - mine)
	if mine > 0 {
		room /= 2
	}
	if mine+u.Size > room {
		return fmt.Errorf("%w of %s for %s more: your unfinished jobs and uploads have %s, and other users' %s; "+
			"wait for some to end, or cancel them",
			ErrNoRoom, FormatSize(budget.Bytes), FormatSize(u.Size), FormatSize(mine), FormatSize(c.needed.Total()-mine))
	}
	c.owned.Pin(u.User, u.Size)
	return s.shrink(ctx, c, budget.Bytes)
}

// Trim brings a store back within its budget, for example after the budget was lowered. It chooses what
// to remove as Reserve does.
func (s *Store) Trim(ctx context.Context, budget Budget) error {
	s.sweeping.Lock()
	defer s.sweeping.Unlock()
	s.reserving.Lock()
	defer s.reserving.Unlock()
	c, err := s.survey(ctx, budget, "", 0)
	if err != nil {
		return err
	}
	return s.shrink(ctx, c, budget.Bytes)
}

// contents sorts a store's files, which it knows by name, by who needs them. Every file counts in either
// owned or unreferenced, and what needed counts is also in owned.
type contents struct {
	uses         map[Key]Use
	owned        tasklog.Holdings[string] // what a job or a reservation refers to; only ended jobs' archives may be removed
	needed       tasklog.Holdings[string] // what live jobs need, and the uploads whose jobs may yet come
	unreferenced tasklog.Holdings[string] // files with no job and no reservation, which belong to no user
}

// survey returns the store's contents, without the archive that is coming and will take so many bytes.
// The result is empty if the store would still be at most half full, since no limit can apply then.
func (s *Store) survey(ctx context.Context, budget Budget, coming Key, bytes int64) (*contents, error) {
	c := new(contents)
	files, err := s.list(ctx)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		bytes += file.Size
	}
	for key, r := range s.reserved {
		if time.Since(r.renewed) > reservationLife {
			delete(s.reserved, key)
		} else {
			bytes += r.size
		}
	}
	if bytes <= budget.Bytes/2 {
		return c, nil
	}
	c.uses, err = budget.Uses()
	if err != nil {
		return nil, err
	}
	need := func(user string, bytes int64) {
		c.owned.Pin(user, bytes)
		c.needed.Pin(user, bytes)
	}
	for _, r := range s.reserved {
		need(r.user, r.size)
	}
	for _, file := range files {
		key := keyOfFile(file.Name)
		r, reserved := s.reserved[key]
		switch use, used := c.uses[key]; {
		case key == coming:
		case reserved:
			need(r.user, max(file.Size-r.size, 0)) // the file may be larger than the client said
		case use.Live:
			need(use.User, file.Size)
		case used:
			c.owned.Add(use.User, file.Name, file.Size)
		default:
			c.unreferenced.Add("", file.Name, file.Size)
		}
	}
	return c, nil
}

// shrink removes unreferenced files, the oldest first, and then archives of ended jobs, until the rest is within budget.
func (s *Store) shrink(ctx context.Context, c *contents, budget int64) (err error) {
	unreferenced := c.unreferenced.Take(budget - c.owned.Total())
	for _, name := range append(unreferenced, c.owned.Take(budget)...) {
		err = errors.Join(err, s.remove(ctx, name))
	}
	return err
}
