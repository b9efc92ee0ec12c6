package store

import (
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/convert"
)

// Load returns what the core needs to carry on: all but the jobs that have ended.
func (s *Store) Load() (stored state.Stored, err error) {
	stored = state.Stored{LastJob: s.last.job, LastAttempt: s.last.attempt}
	stored.Nodes, err = nodes.list(s, "ORDER BY seq")
	if err != nil {
		return stored, err
	}
	stored.Holds, err = holds.list(s, "ORDER BY id")
	if err != nil {
		return stored, err
	}
	stored.Bookings, err = bookings.list(s, "ORDER BY id")
	if err != nil {
		return stored, err
	}
	stored.LastBooking, err = first(collect(s, func(id *state.BookingID) []any { return []any{id} }, "SELECT last_booking FROM store"))
	if err != nil {
		return stored, err
	}
	stored.Usage, err = accounts.list(s, "ORDER BY partition_name, queue, owner")
	if err != nil {
		return stored, err
	}
	const live = "WHERE " + isLive + " ORDER BY id"
	stored.Jobs, err = s.storedJobs(live)
	if err != nil {
		return stored, err
	}
	lacking, latest := map[job.ID]*state.StoredJob{}, map[string][]string{}
	for i := range stored.Jobs {
		lacking[stored.Jobs[i].ID] = &stored.Jobs[i]
	}
	err = s.eachEnvironment(func(id job.ID, environ []string) {
		j := lacking[id]
		j.Spec.Environ = job.ShareEnviron(environ, latest[j.Owner.Name])
		latest[j.Owner.Name] = j.Spec.Environ
		delete(lacking, id)
	}, "WHERE "+ofJobs(live))
	if err == nil && len(lacking) > 0 {
		err = damagedSpec(slices.Min(slices.Collect(maps.Keys(lacking))))
	}
	return stored, err
}

// LoadJob returns all that the core needs to take a job up again, and whether its
// environment has been erased.
func (s *Store) LoadJob(id job.ID) (_ *state.StoredJob, erased bool, _ error) {
	stored, err := first(s.storedJobs("WHERE id = $1", id))
	if err != nil {
		return nil, false, err
	}
	erased = true
	err = s.eachEnvironment(func(_ job.ID, environ []string) { stored.Spec.Environ, erased = environ, false }, "WHERE job = $1", id)
	return &stored, erased, err
}

// storedJobs returns the jobs that the clauses select, without their environments, in one
// query for each table.
func (r Reader) storedJobs(clauses string, args ...any) ([]state.StoredJob, error) {
	found, err := r.jobsWithStages(clauses, args...)
	if err != nil {
		return nil, err
	}
	loaded, byID := make([]state.StoredJob, len(found)), map[job.ID]*state.StoredJob{}
	for i := range found {
		j := &loaded[i]
		j.JobRecord, byID[found[i].ID] = found[i].JobRecord, j
		for _, stage := range found[i].Stages {
			j.Stages = append(j.Stages, stage.StageRecord)
		}
	}
	selected := ofJobs(clauses)
	if err := tasks.each(r.conn, func(t task) { byID[t.Job].Tasks = append(byID[t.Job].Tasks, t) },
		"WHERE "+selected+" ORDER BY job, stage, ordinal", args...); err != nil {
		return nil, err
	}
	if err := attempts.each(r.conn, func(a attempt) { byID[a.Job].Attempts = append(byID[a.Job].Attempts, a) },
		"WHERE (job, id) IN (SELECT job, id FROM attempts WHERE outcome = 'running' AND "+selected+") ORDER BY job, id", args...); err != nil {
		return nil, err
	}
	if err := specs.each(r.conn, func(s storedSpec) { byID[s.job].Spec, _ = s.decode() }, "WHERE "+selected, args...); err != nil {
		return nil, err
	}
	for i := range loaded {
		if loaded[i].Spec == nil {
			return nil, damagedSpec(loaded[i].ID)
		}
	}
	return loaded, nil
}

// Spec returns a job as it was submitted, without its Environ.
func (r Reader) Spec(id job.ID) (*job.Spec, error) {
	stored, err := specs.get(r.conn, "WHERE job = $1", id)
	if err != nil {
		return nil, err
	}
	return stored.decode()
}

// A spec can grow tenfold as it is decoded, so only one larger than this is decoded at a time.
const largeSpec = 1 << 20

var decodingLarge sync.Mutex

func (s storedSpec) decode() (*job.Spec, error) {
	if len(s.encoded) > largeSpec {
		decodingLarge.Lock()
		defer decodingLarge.Unlock()
	}
	var message allotv1.JobSpec
	if crc32.ChecksumIEEE(s.encoded) != s.checksum || proto.Unmarshal(s.encoded, &message) != nil {
		return nil, damagedSpec(s.job)
	}
	return convert.SpecFromStore(&message)
}

func damagedSpec(id job.ID) error {
	return fmt.Errorf("the database is %w in the spec of job %d: restore it from a backup", ErrDamaged, id)
}
