package store

import (
	"slices"

	"github.com/allot/allot/internal/blob"
	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/snapshot"
)

// This file says whose the stored files are, for the budgets that they count against.

// LogOwners returns the owner of each of the attempts, which must be sorted, whose job is still kept.
// Attempts have no index by id alone, so it reads all of them.
func (r Reader) LogOwners(ids []job.AttemptID) (map[job.AttemptID]blob.Owner, error) {
	owners := make(map[job.AttemptID]blob.Owner, len(ids))
	var (
		id      job.AttemptID
		outcome job.Outcome
		state   job.State
		user    string
	)
	const query = "SELECT attempts.id, attempts.outcome, jobs.state, jobs.owner FROM attempts JOIN jobs ON jobs.id = attempts.job"
	return owners, r.conn.query(query, nil, []any{&id, &outcome, &state, &user}, func() {
		if _, wanted := slices.BinarySearch(ids, id); !wanted {
			return
		}
		owner := blob.Owner{User: user, Phase: blob.JobEnded}
		if outcome == job.OutcomeRunning {
			owner.Phase = blob.AttemptRunning
		} else if !state.Ended() {
			owner.Phase = blob.AttemptEnded
		}
		owners[id] = owner
	})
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
