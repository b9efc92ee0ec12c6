package store

import (
	"hash/crc32"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/convert"
)

// Save stores all of ready's records or none, and returns once they are on disk.
// Even without records, it succeeds only if no other server had begun to lead.
func (s *Store) Save(ready *state.Ready) error {
	if !ready.HasRecords() && len(s.numbers) == 0 {
		return s.confirm()
	}
	b := s.numbers
	s.numbers = nil
	if err := s.addJobs(&b, ready); err != nil {
		return err
	}
	noticed, err := s.addNotices(&b, ready)
	if err != nil {
		return err
	}
	tasks.save(&b, ready.Tasks, func(r *task) bool { return r.Deleted })
	attempts.save(&b, ready.Attempts, nil)
	nodes.save(&b, ready.Nodes, func(r *node) bool { return r.Deleted })
	holds.save(&b, ready.Holds, func(r *hold) bool { return r.Deleted })
	bookings.save(&b, ready.Bookings, func(r *booking) bool { return r.Deleted })
	accounts.save(&b, ready.Usage, func(r *account) bool { return r.Deleted })
	for i := range ready.Bookings {
		b.add("UPDATE store SET last_booking = $1 WHERE last_booking < $1", ready.Bookings[i].ID)
	}

	last := s.last
	for i := range ready.Jobs {
		last.job = max(last.job, ready.Jobs[i].Spec.LastID(ready.Jobs[i].ID))
	}
	for i := range ready.Attempts {
		last.attempt = max(last.attempt, ready.Attempts[i].ID)
	}
	if last != s.last {
		b.add("UPDATE store SET last_job = $1, last_attempt = $2", last.job, last.attempt)
	}
	if err := s.write(b); err != nil {
		return err
	}
	if noticed {
		s.Noticed().Raise()
	}
	submitted := last.job > s.last.job
	s.last = last
	clear(s.renewed)
	if submitted && s.jobCounter != nil {
		return s.jobCounter.set(int64(last.job))
	}
	return nil
}

// addJobs adds jobs and stages, and the specs of new jobs.
func (s *Store) addJobs(b *batch, ready *state.Ready) error {
	submitted := map[job.ID]*job.Spec{}
	jobRows := make([]Job, len(ready.Jobs))
	for i, record := range ready.Jobs {
		jobRows[i] = Job{JobRecord: record, Name: record.Spec.Name, Term: int64(s.base.attempt), SearchText: searchText(record.Spec.Name, record.Owner.Name)}
		isNew := record.ID > s.last.job
		if err := s.saveEnvironment(b, &record, isNew || s.renewed[record.ID]); err != nil {
			return err
		}
		if isNew || slices.Contains(ready.Respecified, record.ID) {
			message := convert.SpecToAPI(record.Spec)
			message.Environ = nil
			encoded, err := proto.Marshal(message)
			if err != nil {
				return err
			}
			b.add("INSERT INTO specs (job, checksum, spec) VALUES ($1, $2, $3) ON CONFLICT (job) DO UPDATE SET checksum = excluded.checksum, spec = excluded.spec",
				record.ID, crc32.ChecksumIEEE(encoded), encoded)
		}
		if isNew {
			submitted[record.ID] = record.Spec
			b.addArchive(&record)
		}
	}
	stageRows := make([]Stage, len(ready.Stages))
	for i, record := range ready.Stages {
		stageRows[i].StageRecord = record
		if spec := submitted[record.Job]; spec != nil {
			stage := &spec.Stages[record.Stage]
			stageRows[i].Name, stageRows[i].Partition = stage.Name, stage.Partition // only a new row takes them
		}
	}
	jobs.save(b, jobRows, nil)
	stages.save(b, stageRows, nil)
	return nil
}
