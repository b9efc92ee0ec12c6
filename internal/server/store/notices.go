package store

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"strings"
	"time"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// A notice is a message that a job's owner is owed. It is stored in the commit that starts or ends the job,
// and stays until it has been sent, so that no crash comes between the two.

// Channel is a way to reach users.
type Channel string

// The channels. A notice is stored once for each, and sent on each by itself.
const (
	Mail    Channel = "mail"
	Webhook Channel = "webhook"
)

// Recipient is one user on one channel.
type Recipient struct {
	User    string
	Channel Channel
}

// Notice is a job as it stood at its start, at its end or when it was found idle. It outlasts a retry of the job, and its removal.
type Notice struct {
	Job       job.ID     `json:"job"`
	Name      string     `json:"name"`
	Queue     string     `json:"queue"`
	State     job.State  `json:"state"` // running for a start
	ExitCode  int        `json:"exit_code"`
	Note      string     `json:"note"`
	Counts    job.Counts `json:"counts"`
	Submitted time.Time  `json:"submitted"`
	Started   time.Time  `json:"started"`
	Ended     time.Time  `json:"ended"`
	Idle      IdleNotice `json:"idle,omitzero"`
}

// IdleNotice says that a task of a running job is not using its GPUs.
type IdleNotice struct {
	Since  time.Time `json:"since"`
	Warned time.Time `json:"warned"`
	Ends   time.Time `json:"ends"` // from when it may be ended for waiting work
}

// At returns when it happened.
func (n *Notice) At() time.Time { return cmp.Or(n.Idle.Warned, n.Ended, n.Started) }

// addNotices adds the notices that a batch gives rise to, and reports whether there are any.
func (s *Store) addNotices(b *batch, ready *state.Ready) (added bool, _ error) {
	for i := range ready.Jobs {
		record := &ready.Jobs[i]
		if record.Spec.Notify == (job.Notify{}) || record.Started.IsZero() && !record.State.Ended() {
			continue
		}
		before, err := s.Job(record.ID)
		if errors.Is(err, ErrNotFound) {
			before = &Job{Stages: make([]Stage, len(record.Spec.Stages))} // it is new in this batch
		} else if err != nil {
			return false, err
		}
		for _, notice := range noticesOf(record, before, ready.Stages) {
			if err := b.addNotice(record.Owner.Name, &notice); err != nil {
				return false, err
			}
			added = true
		}
	}
	return added, nil
}

func (b *batch) addNotice(owner string, notice *Notice) error {
	content, err := json.Marshal(notice)
	for _, channel := range []Channel{Mail, Webhook} {
		b.add("INSERT INTO notices (owner, channel, at, job, state, content) VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING",
			owner, channel, notice.At().UnixNano(), notice.Job, notice.State, content)
	}
	return err
}

// AddIdleNotices stores a notice for each warned job that asks for any message. A job gets no other until the
// time that its last one names, however many of its tasks are idle. It is for the goroutine that calls Save.
func (s *Store) AddIdleNotices(warnings []state.IdleWarning, now time.Time) error {
	if len(warnings) == 0 {
		return nil
	}
	maps.DeleteFunc(s.idleUntil, func(_ job.ID, until time.Time) bool { return !now.Before(until) })
	var b batch
	for i := range warnings {
		warning, id := &warnings[i], warnings[i].Attempt.Job
		if _, told := s.idleUntil[id]; told {
			continue
		}
		s.idleUntil[id] = warning.Ends
		found, jobErr := s.Job(id)
		spec, specErr := s.Spec(id)
		if err := cmp.Or(jobErr, specErr); err != nil {
			return err
		}
		if spec.Notify == (job.Notify{}) {
			continue
		}
		notice := Notice{Job: id, Name: found.Name, Queue: found.Queue, State: job.Running, Idle: IdleNotice{warning.Since, now, warning.Ends}}
		if err := b.addNotice(warning.Owner, &notice); err != nil {
			return err
		}
	}
	if len(b) == 0 {
		return nil
	}
	defer s.Noticed().Raise()
	return s.write(b)
}

// noticesOf compares a job's new record with what is stored. stages holds the batch's new records of any job.
func noticesOf(record *state.JobRecord, before *Job, stages []state.StageRecord) (notices []Notice) {
	wanted := record.Spec.Notify
	notice := Notice{Job: record.ID, Name: record.Spec.Name, Queue: record.Queue, State: job.Running, Submitted: record.Submitted, Started: record.Started}
	for i := range stages {
		if stages[i].Job == record.ID {
			before.Stages[stages[i].Stage].Counts = stages[i].Counts
		}
	}
	for i := range before.Stages {
		notice.Counts = notice.Counts.Plus(before.Stages[i].Counts)
	}
	if wanted.Start && !record.Started.IsZero() && !record.Started.Equal(before.Started) {
		notices = append(notices, notice)
	}
	failed := record.State == job.Failed || record.DesiredState == job.Cancelled && record.Note != "" && !strings.HasPrefix(record.Note, job.CancelledBy)
	if !record.State.Ended() || record.Ended.Equal(before.Ended) || !wanted.End && (!wanted.Failure || !failed) {
		return notices
	}
	notice.State, notice.ExitCode, notice.Note, notice.Ended = record.State, record.ExitCode, record.Note, record.Ended
	return append(notices, notice)
}

// Noticed is raised after each commit that has stored a notice.
func (s *Store) Noticed() pace.Signal { return s.database.noticed }

// Recipients returns those who are owed a notice.
func (r Reader) Recipients() ([]Recipient, error) {
	return collect(r.conn, func(to *Recipient) []any { return []any{&to.User, &to.Channel} }, "SELECT DISTINCT owner, channel FROM notices")
}

// OldestNotice returns the first notice that a recipient is owed, or ErrNotFound.
func (r Reader) OldestNotice(to Recipient) (notice Notice, _ error) {
	const query = "SELECT content FROM notices WHERE owner = $1 AND channel = $2 ORDER BY at, job, state <> 'running' LIMIT 1"
	content, err := first(values[[]byte](r.conn, query, to.User, to.Channel))
	if err == nil {
		err = json.Unmarshal(content, &notice)
	}
	return notice, err
}

// RemoveNotice notes that a recipient is no longer owed a notice.
func (s *Store) RemoveNotice(to Recipient, notice *Notice) error {
	const statement = "DELETE FROM notices WHERE owner = $1 AND channel = $2 AND at = $3 AND job = $4 AND state = $5"
	return s.write(batch{{statement, []any{to.User, to.Channel, notice.At().UnixNano(), notice.Job, notice.State}}})
}

// RemoveNotices gives up a recipient's notices of what happened until a time.
func (s *Store) RemoveNotices(to Recipient, until time.Time) error {
	return s.write(batch{{"DELETE FROM notices WHERE owner = $1 AND channel = $2 AND at <= $3", []any{to.User, to.Channel, until.UnixNano()}}})
}
