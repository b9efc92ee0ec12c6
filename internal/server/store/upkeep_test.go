package store

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

func testRetention(t *testing.T, location string) {
	const oldAttempts = 2*rowsPerStep + 7
	cutoff := time.Unix(100, 0)
	reopen(t, location, func(s *Store) {
		for i, ended := range []time.Time{{}, cutoff, time.Unix(1, 0), time.Unix(2, 0)} {
			id := job.ID(i + 1)
			ready := submission(id, "u", "", job.Failed)
			ready.Jobs[0].Ended = ended
			if ended.IsZero() {
				ready.Jobs[0].State = job.Running
			}
			for n := range []int{1, 1, oldAttempts - 1, 1}[i] {
				ready.Attempts = append(ready.Attempts, attempt{Job: id, ID: job.AttemptID(int(id)*10_000 + n)})
				ready.Tasks = append(ready.Tasks, task{Job: id, Ordinal: n})
			}
			expect.OK(t, s.Save(ready))
		}
		expect.OK(t, s.Expire(cutoff))
	})

	s := newStore(t, location)
	fails(t, "an old job", expect.ErrorOf(s.Job(4)), ErrRemoved)
	fails(t, "a job that never was", expect.ErrorOf(s.Job(5)), ErrNotFound)
	forgotten, steps := map[job.AttemptID]bool{}, 0
	for expect.Value(s.Purge(t.Context(), func(id job.AttemptID) error { forgotten[id] = true; return nil })) {
		steps++
	}
	same(t, "logs forgotten, and steps", []int{oldAttempts, 3}, []int{len(forgotten), steps})
	for _, table := range []string{"specs", "stages", "tasks", "attempts"} {
		same(t, table, []job.ID{1, 2}, expect.Value(values[job.ID](s, "SELECT job FROM "+table+" ORDER BY job")))
	}
	stored := loaded(s, 40_000)
	same(t, "the ids given out", []int{4, 40_000}, []int{int(stored.LastJob), int(stored.LastAttempt)})
}

func testEndedJobs(t *testing.T, location string) {
	const last, manyAttempts = jobsPerStep + 5, 200
	s := newStore(t, location)
	all := new(state.Ready)
	for id := job.ID(1); id <= last; id++ {
		one := submission(id, "u", "", job.Cancelled)
		one.Jobs[0].Ended = time.Unix(int64(id), 0)
		all.Jobs, all.Stages = append(all.Jobs, one.Jobs...), append(all.Stages, one.Stages...)
	}
	all.Jobs[0].State = job.Waiting
	for n := range job.AttemptID(manyAttempts) {
		all.Attempts = append(all.Attempts, attempt{Job: 2, ID: n + 1, Note: strings.Repeat("x", 1000)})
	}
	all.Jobs[2].Spec.Stages[0].Command = []string{strings.Repeat("x", bytesPerStep)}
	all.Jobs[3].Spec.Environ = []string{strings.Repeat("x", 300_000)}
	all.Tasks = []task{{Job: 5}}
	all.Tasks[0].Barrier.PassedValue = strings.Repeat("x", 100_000)
	expect.OK(t, s.Save(all))

	var ended []EndedJob
	expect.OK(t, s.EachEndedJob(t.Context(), func(j EndedJob) { ended = append(ended, j) }))
	same(t, "ended jobs", last-1, len(ended))
	for i, least := range []int64{manyAttempts * 1000, bytesPerStep, 300_000, 100_000, 0} {
		if j := ended[i]; j.Bytes < least || j.Bytes > least+40_000 || j.Ran != (j.ID == 2) || s.Written() < bytesPerStep {
			t.Errorf("got %+v of %d bytes written, want about %d bytes", j, s.Written(), least)
		}
	}

	expect.Value(s.ExpireSome([]job.ID{1, 2, 3, 4}))
	expect.Value(s.Job(1))
	same(t, "the end of the last that ran", 2, expect.Value(s.RemovedUntil()).Unix())
	expect.Value(s.Purge(t.Context(), func(job.AttemptID) error { return nil }))
	same(t, "left after a step with a large spec", []job.ID{4}, expect.Value(values[job.ID](s, "SELECT job FROM expired_jobs")))
}

func TestABackupIsOneCommitOfARunningStore(t *testing.T) {
	path, target := newPath(t), newPath(t)
	s := newStore(t, path)
	expect.OK(t, s.Save(readyOf(filled(1))))
	var writer sync.WaitGroup
	copied := make(chan struct{})
	writer.Go(func() {
		for id := job.ID(8); ; id++ {
			select {
			case <-copied:
				return
			default:
				if err := s.Save(submission(id, "u", "", job.Waiting)); err != nil {
					t.Error(err)
				}
			}
		}
	})
	err := Backup(t.Context(), path, target)
	close(copied)
	writer.Wait()
	expect.OK(t, err)
	same(t, "mode", 0o600, expect.Value(os.Stat(target)).Mode().Perm())
	same(t, "files", 1, len(expect.Value(os.ReadDir(filepath.Dir(target)))))

	reopen(t, target, func(restored *Store) {
		stored := expect.Value(restored.Load())
		same(t, "id", s.ID(), restored.ID())
		same(t, "jobs", int(stored.LastJob-6), len(stored.Jobs))
		same(t, "the first job", filled(1).Jobs[0], stored.Jobs[0])
		same(t, "the incarnation", "", stored.Nodes[0].Incarnation)
		if stored.LastAttempt <= s.last.attempt {
			t.Errorf("attempts go on from %d, which the original may have given out", stored.LastAttempt)
		}
		expect.OK(t, restored.Save(readyOf(filled(1))))
	})
	stored := expect.Value(newStore(t, target).Load())
	same(t, "the incarnation at the next start", filled(1).Nodes, stored.Nodes)
}

func TestABackupReplacesNothingAndLeavesNothingHalfDone(t *testing.T) {
	path, other := newPath(t), newPath(t)
	newStore(t, path)
	expect.OK(t, os.WriteFile(other, []byte("precious"), 0o600))
	if err := Backup(t.Context(), path, other); err == nil || !strings.Contains(err.Error(), "never replaces") {
		t.Errorf("got %v", err)
	}
	same(t, "the file", "precious", string(expect.Value(os.ReadFile(other))))

	dir := t.TempDir()
	if err := Backup(t.Context(), other, filepath.Join(dir, "copy")); err == nil || errors.Is(err, os.ErrNotExist) {
		t.Errorf("copying what is no database gave %v", err)
	}
	same(t, "files left", 0, len(expect.Value(os.ReadDir(dir))))
}
