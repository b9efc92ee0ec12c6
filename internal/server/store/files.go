package store

import (
	"errors"

	"github.com/allot/allot/internal/files/kept"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
)

// SetState is where an attempt's set of files stands.
type SetState string

// A set passes through these in order, though it may never be current. One that was left on its node may be
// offered again. A task has at most one current set.
const (
	SetOffered SetState = "offered" // its contents are being uploaded
	SetCurrent SetState = "current" // it is its task's files
	SetStale   SetState = "stale"   // its files are yet to be deleted
	SetGone    SetState = "gone"    // only its note is left
)

// FileSet is what became of the files of one attempt.
type FileSet struct {
	Job     job.ID
	Attempt job.AttemptID
	TaskKey
	Index, Number int
	Node          string

	State        SetState
	Files, Bytes int64  // once it is current; deleted paths do not count
	LeftDir      string // where files stay on the node, if any do
	Note         string // why something was not stored
	Removed      bool   // by its owner, or with its job
}

// FileRow is one file of a set.
type FileRow struct {
	Job      job.ID
	Attempt  job.AttemptID
	Position int
	kept.File
	Owner   string
	Content workdir.Key // empty if it has no bytes
}

var fileSets = newTable("file_sets",
	[]column[FileSet]{{"job", func(s *FileSet) any { return &s.Job }}, {"attempt", func(s *FileSet) any { return &s.Attempt }}},
	[]column[FileSet]{
		{"stage", func(s *FileSet) any { return &s.Stage }},
		{"ordinal", func(s *FileSet) any { return &s.Ordinal }},
		{"task_index", func(s *FileSet) any { return &s.Index }},
		{"number", func(s *FileSet) any { return &s.Number }},
		{"node", func(s *FileSet) any { return &s.Node }},
	},
	[]column[FileSet]{
		{"state", func(s *FileSet) any { return &s.State }},
		{"files", func(s *FileSet) any { return &s.Files }},
		{"bytes", func(s *FileSet) any { return &s.Bytes }},
		{"left_dir", func(s *FileSet) any { return &s.LeftDir }},
		{"note", func(s *FileSet) any { return &s.Note }},
		{"removed", func(s *FileSet) any { return &s.Removed }},
	})

var fileRows = newTable("files",
	[]column[FileRow]{
		{"job", func(f *FileRow) any { return &f.Job }},
		{"attempt", func(f *FileRow) any { return &f.Attempt }},
		{"position", func(f *FileRow) any { return &f.Position }},
	},
	nil,
	[]column[FileRow]{
		{"path", func(f *FileRow) any { return &f.Path }},
		{"size", func(f *FileRow) any { return &f.Size }},
		{"digest", func(f *FileRow) any { return &f.Digest }},
		{"mode", func(f *FileRow) any { return &f.Mode }},
		{"modified", func(f *FileRow) any { return instant{&f.Modified} }},
		{"link", func(f *FileRow) any { return &f.Link }},
		{"deleted", func(f *FileRow) any { return &f.Deleted }},
		{"owner", func(f *FileRow) any { return &f.Owner }},
		{"content", func(f *FileRow) any { return &f.Content }},
	})

// removeFileSets takes the job as $1.
const removeFileSets = "UPDATE file_sets SET state = 'stale', left_dir = '', note = '', removed = TRUE WHERE job = $1"

// FileSet returns the set of an attempt.
func (r Reader) FileSet(of job.ID, id job.AttemptID) (FileSet, error) {
	return fileSets.get(r.conn, "WHERE job = $1 AND attempt = $2", of, id)
}

// NewestFileSet returns the set of a task's latest attempt that has one.
func (r Reader) NewestFileSet(of job.ID, task TaskKey) (FileSet, error) {
	return fileSets.get(r.conn, "WHERE job = $1 AND stage = $2 AND ordinal = $3 ORDER BY attempt DESC LIMIT 1", of, task.Stage, task.Ordinal)
}

// CurrentFileSets returns the current sets of a job's tasks from one to another, both included, in order.
func (r Reader) CurrentFileSets(of job.ID, from, to TaskKey, limit int) ([]FileSet, error) {
	return fileSets.list(r.conn, "WHERE job = $1 AND (stage, ordinal) >= ($2, $3) AND (stage, ordinal) <= ($4, $5) AND state = 'current' ORDER BY stage, ordinal LIMIT $6",
		of, from.Stage, from.Ordinal, to.Stage, to.Ordinal, limit)
}

// EachFileSet calls use with every set of a job's tasks from one to another, both included, in order.
func (r Reader) EachFileSet(of job.ID, from, to TaskKey, use func(FileSet)) error {
	return fileSets.each(r.conn, use, "WHERE job = $1 AND (stage, ordinal) >= ($2, $3) AND (stage, ordinal) <= ($4, $5) ORDER BY stage, ordinal, attempt",
		of, from.Stage, from.Ordinal, to.Stage, to.Ordinal)
}

// Files returns a set's files from a position on.
func (r Reader) Files(set FileSet, from, limit int) ([]FileRow, error) {
	return fileRows.list(r.conn, "WHERE job = $1 AND attempt = $2 AND position >= $3 ORDER BY position LIMIT $4", set.Job, set.Attempt, from, limit)
}

// ContentSize returns the size of a content that one of a job's sets has. If id is not zero, that must be
// the set of this attempt.
func (r Reader) ContentSize(content workdir.Key, of job.ID, id job.AttemptID) (int64, error) {
	if id == 0 {
		return first(values[int64](r.conn, "SELECT size FROM files WHERE content = $1 AND job = $2 ORDER BY content, job, attempt LIMIT 1", content, of))
	}
	return first(values[int64](r.conn, "SELECT size FROM files WHERE content = $1 AND job = $2 AND attempt = $3 LIMIT 1", content, of, id))
}

// UsesContent reports whether any set has a content.
func (r Reader) UsesContent(content workdir.Key) (bool, error) {
	users, err := values[job.ID](r.conn, "SELECT job FROM files WHERE content = $1 LIMIT 1", content)
	return len(users) > 0, err
}

// FileHoldings returns what each user's files take: each content once, and pathBytes for each path.
func (r Reader) FileHoldings(pathBytes int64) (map[string]int64, error) {
	const query = `SELECT owner, CAST(SUM(size) AS BIGINT), CAST(SUM(paths) AS BIGINT)
		FROM (SELECT owner, MAX(size) AS size, COUNT(*) AS paths FROM files GROUP BY content, owner) AS contents GROUP BY owner`
	var (
		held         = map[string]int64{}
		owner        string
		bytes, paths int64
	)
	return held, r.conn.query(query, nil, []any{&owner, &bytes, &paths}, func() { held[owner] = bytes + paths*pathBytes })
}

// CountFiles counts a set's first rows: all of them, those that are not deleted, and the bytes of those.
func (r Reader) CountFiles(set FileSet, below int) (rows int, files, bytes int64, err error) {
	const query = `SELECT COUNT(*), COUNT(*) FILTER (WHERE NOT deleted), CAST(COALESCE(SUM(size), 0) AS BIGINT)
		FROM files WHERE job = $1 AND attempt = $2 AND position < $3`
	err = r.conn.query(query, []any{set.Job, set.Attempt, below}, []any{&rows, &files, &bytes}, func() {})
	return rows, files, bytes, err
}

// OfferFiles stores a set, and a page of its files.
func (s *Store) OfferFiles(set FileSet, page []FileRow) error {
	var b batch
	fileSets.save(&b, []FileSet{set}, nil)
	fileRows.save(&b, page, nil)
	return s.write(b)
}

// SettleFiles stores what became of a set. A current one keeps only so many rows, and replaces the earlier
// sets of its task. If tookOver is not zero, the folder which that attempt had left has become this one's.
func (s *Store) SettleFiles(set FileSet, rows int, tookOver job.AttemptID) error {
	const ofTask = " WHERE job = $1 AND stage = $2 AND ordinal = $3 AND "
	var b batch
	fileSets.save(&b, []FileSet{set}, nil)
	if set.State == SetCurrent {
		b.add("DELETE FROM files WHERE job = $1 AND attempt = $2 AND position >= $3", set.Job, set.Attempt, rows)
		b.add("UPDATE file_sets SET state = 'stale'"+ofTask+"attempt < $4 AND state <> 'gone'", set.Job, set.Stage, set.Ordinal, set.Attempt)
		b.add("UPDATE file_sets SET note = ''"+ofTask+"attempt < $4 AND left_dir = ''", set.Job, set.Stage, set.Ordinal, set.Attempt)
	}
	if tookOver != 0 {
		b.add("UPDATE file_sets SET left_dir = '', note = ''"+ofTask+"attempt = $4", set.Job, set.Stage, set.Ordinal, tookOver)
		b.add("UPDATE file_sets SET state = 'stale'"+ofTask+"attempt = $4 AND state = 'offered'", set.Job, set.Stage, set.Ordinal, tookOver)
	}
	return s.write(b)
}

// RemoveFileSets makes the sets of a job's attempts up to last stale, and marks them as removed.
func (s *Store) RemoveFileSets(of job.ID, last job.AttemptID) error {
	return s.write(batch{{removeFileSets + " AND attempt <= $2", []any{of, last}}})
}

// StaleFiles returns a few rows of stale sets, and those of the sets that have no others.
func (r Reader) StaleFiles() (rows []FileRow, emptied []FileSet, _ error) {
	sets, err := fileSets.list(r.conn, "WHERE state = 'stale' ORDER BY job, attempt LIMIT $1", jobsPerStep)
	for _, set := range sets {
		some, err := r.Files(set, 0, rowsPerStep-len(rows))
		rows = append(rows, some...)
		if err != nil || len(rows) == rowsPerStep {
			return rows, emptied, err
		}
		emptied = append(emptied, set)
	}
	return rows, emptied, err
}

// PurgeFiles deletes what StaleFiles has returned. An emptied set's own row stays for as long as its job.
func (s *Store) PurgeFiles(rows []FileRow, emptied []FileSet) error {
	var b batch
	fileRows.save(&b, rows, func(*FileRow) bool { return true })
	for _, set := range emptied {
		b.add("UPDATE file_sets SET state = 'gone' WHERE job = $1 AND attempt = $2", set.Job, set.Attempt)
		b.add("DELETE FROM file_sets WHERE job = $1 AND attempt = $2 AND NOT EXISTS (SELECT 1 FROM jobs WHERE id = $1)", set.Job, set.Attempt)
	}
	return s.write(b)
}

// LeftFilesRemoved reports whether the files that an attempt has left on its node are known to be unwanted.
// An attempt that the store has never heard of, as after a restore from a backup, keeps its files.
func (r Reader) LeftFilesRemoved(of job.ID, id job.AttemptID) (bool, error) {
	set, err := r.FileSet(of, id)
	if !errors.Is(err, ErrNotFound) {
		return set.Removed, err
	}
	const isExpired = `SELECT $1 <= last_job AND NOT EXISTS (SELECT 1 FROM jobs WHERE id = $1)
		AND NOT EXISTS (SELECT 1 FROM skipped_jobs WHERE first_job <= $1 AND skipped_jobs.last_job >= $1) FROM store`
	return first(values[bool](r.conn, isExpired, of))
}
