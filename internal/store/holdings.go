package store

import (
	"context"
	"slices"

	"github.com/allot/allot/internal/blob"
	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/snapshot"
)

// This file says whose the stored files are, for the budgets that they count against.

// LogOwners returns the owner of each of the attempts whose job is still kept. Attempts have
// no index by id alone, so it walks through them all, in steps that each hold nothing up.
func (s *Store) LogOwners(ctx context.Context, ids []job.AttemptID) (map[job.AttemptID]blob.Owner, error) {
	const (
		step  = 10_000
		query = `SELECT attempts.job, attempts.id, attempts.outcome, jobs.state, jobs.owner FROM attempts JOIN jobs ON jobs.id = attempts.job
			WHERE (attempts.job, attempts.id) > ($1, $2) ORDER BY attempts.job, attempts.id LIMIT $3`
	)
	var (
		of      job.ID
		id      job.AttemptID
		outcome job.Outcome
		state   job.State
		user    string
	)
	ids = slices.Sorted(slices.Values(ids))
	owners := make(map[job.AttemptID]blob.Owner, len(ids))
	for rows := step; rows == step; {
		rows = 0
		err := s.View(ctx, func(r Reader) error {
			return r.conn.query(query, []any{of, id, step}, []any{&of, &id, &outcome, &state, &user}, func() {
				rows++
				if _, wanted := slices.BinarySearch(ids, id); wanted {
					owners[id] = blob.Owner{User: user, Phase: phaseOf(outcome, state)}
				}
			})
		})
		if err != nil {
			return nil, err
		}
	}
	return owners, s.Err() // a successor may have begun attempts that this term knows nothing of
}

func phaseOf(attempt job.Outcome, of job.State) blob.Phase {
	switch {
	case attempt == job.OutcomeRunning:
		return blob.AttemptRunning
	case of.Ended():
		return blob.JobEnded
	}
	return blob.AttemptEnded
}

// ArchiveUses returns the snapshots of the jobs that are still kept.
func (r Reader) ArchiveUses() (map[snapshot.Key]snapshot.Use, error) {
	uses := map[snapshot.Key]snapshot.Use{}
	var (
		name, user string
		state      job.State
	)
	const query = "SELECT archives.name, jobs.owner, jobs.state FROM archives JOIN jobs ON jobs.id = archives.job"
	return uses, r.conn.query(query, nil, []any{&name, &user, &state}, func() {
		key := snapshot.Key(name)
		uses[key] = snapshot.Use{User: user, Live: uses[key].Live || !state.Ended()}
	})
}

// ReleaseArchive notes that a job no longer keeps its snapshot.
func (s *Store) ReleaseArchive(id job.ID) error {
	return s.write(batch{{"DELETE FROM archives WHERE job = $1", []any{id}}})
}

// KeepArchive undoes ReleaseArchive, if that was called.
func (s *Store) KeepArchive(id job.ID, key snapshot.Key) error {
	return s.write(batch{{"INSERT INTO archives (job, name) VALUES ($1, $2) ON CONFLICT (job) DO NOTHING", []any{id, string(key)}}})
}
