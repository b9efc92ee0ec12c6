package store

import (
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// addArchive notes which snapshot a new job uses, if any. An archive is the file that holds a snapshot.
func (b *batch) addArchive(record *state.JobRecord) {
	if digest := workdir.Digest(record.Spec.Snapshot); digest != "" {
		b.add("INSERT INTO archives (job, name) VALUES ($1, $2)", record.ID, string(workdir.KeyOf(record.Owner.Name, digest)))
	}
}

// ArchiveOf returns the key of a job's snapshot, or ErrNotFound.
func (r Reader) ArchiveOf(id job.ID) (workdir.Key, error) {
	key, err := first(values[string](r.conn, "SELECT name FROM archives WHERE job = $1", id))
	return workdir.Key(key), err
}

// UsesArchive reports whether any job that is still kept has this snapshot.
func (r Reader) UsesArchive(key workdir.Key) (bool, error) {
	users, err := values[job.ID](r.conn, "SELECT job FROM archives WHERE name = $1 LIMIT 1", string(key))
	return len(users) > 0, err
}

// ArchiveUses returns the snapshots of the jobs that are still kept.
func (r Reader) ArchiveUses() (map[workdir.Key]workdir.Use, error) {
	uses := map[workdir.Key]workdir.Use{}
	var (
		name, user string
		state      job.State
	)
	const query = "SELECT archives.name, jobs.owner, jobs.state FROM archives JOIN jobs ON jobs.id = archives.job"
	return uses, r.conn.query(query, nil, []any{&name, &user, &state}, func() {
		key := workdir.Key(name)
		uses[key] = workdir.Use{User: user, Live: uses[key].Live || !state.Ended()}
	})
}

// ReleaseArchive notes that a job no longer keeps its snapshot.
func (s *Store) ReleaseArchive(id job.ID) error {
	return s.write(batch{{"DELETE FROM archives WHERE job = $1", []any{id}}})
}

// KeepArchive undoes ReleaseArchive, if that was called.
func (s *Store) KeepArchive(id job.ID, key workdir.Key) error {
	return s.write(batch{{"INSERT INTO archives (job, name) VALUES ($1, $2) ON CONFLICT (job) DO NOTHING", []any{id, string(key)}}})
}
