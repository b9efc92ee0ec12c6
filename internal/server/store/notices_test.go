package store

import (
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/state"
)

func testNotices(t *testing.T, location string) {
	now, to := time.Unix(1_800_000_000, 0), Recipient{"u", Mail}
	spec := &job.Spec{Name: "a\x00name", Notify: job.Notify{Start: true, End: true}, Stages: []job.Stage{job.NewStage("a"), job.NewStage("b")}}
	record := state.JobRecord{ID: 1, Owner: queue.User{Name: "u"}, Spec: spec, State: job.Running, Submitted: now, Started: now}
	reopen(t, location, func(s *Store) {
		save := func(stages ...state.StageRecord) {
			expect.OK(t, s.Save(&state.Ready{Jobs: []state.JobRecord{record}, Stages: stages}))
		}
		save(state.StageRecord{Job: 1, State: job.Succeeded, Counts: job.Counts{Succeeded: 1}}, state.StageRecord{Job: 1, Stage: 1, State: job.Running, Counts: job.Counts{Running: 1}})
		expect.Equal(t, "raised by the start", s.Noticed().Take(), true)
		record.State = job.Waiting
		save()
		expect.Equal(t, "raised by another change", s.Noticed().Take(), false)
		record.State, record.Ended = job.Failed, now
		save(state.StageRecord{Job: 1, Stage: 1, State: job.Failed, Counts: job.Counts{Failed: 1}})
	})
	s := newStore(t, location)
	expect.Equal(t, "recipients", len(expect.Value(s.Recipients())), 2)
	start := expect.Value(s.OldestNotice(to))
	expect.Equal(t, "the first notice", start.State, job.Running)
	expect.OK(t, s.RemoveNotice(to, &start))
	end := expect.Value(s.OldestNotice(to))
	same(t, "the second", Notice{Job: 1, Name: spec.Name, State: job.Failed, Counts: job.Counts{Succeeded: 1, Failed: 1}, Submitted: now, Started: now, Ended: now}, end)
	expect.OK(t, s.RemoveNotices(to, now))
	same(t, "who is still owed", []Recipient{{"u", Webhook}}, expect.Value(s.Recipients()))
}

func TestAStartNoticeCountsNoAbsentRank(t *testing.T) {
	stage := job.NewStage("a")
	stage.Gang, stage.Sweep.Count, stage.MinTasks = true, 8, 1
	record := state.JobRecord{ID: 1, Spec: &job.Spec{Notify: job.Notify{Start: true}, Stages: []job.Stage{stage}}, State: job.Running, Started: time.Unix(1, 0)}
	counts := job.Counts{Running: 2, Waiting: 1}
	notices := noticesOf(&record, &Job{Stages: make([]Stage, 1)}, []state.StageRecord{{Job: 1, Counts: counts}})
	expect.Equal(t, "counts", notices[0].Counts, counts)
}
