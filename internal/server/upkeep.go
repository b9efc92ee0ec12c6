package server

import (
	"cmp"
	"context"
	"path/filepath"
	"time"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/server/store"
)

// upkeepEvery is how often the server looks whether there is anything to remove.
const upkeepEvery = time.Second

// logs returns the attempts' output, for this term. It lies under the store's id,
// since a new store numbers its attempts anew.
func (s *Server) logs() tasklog.Folder {
	settings, st := s.settings.Load(), s.store
	return tasklog.Folder{
		Path:  filepath.Join(s.folders.logs.path, st.ID()),
		Limit: settings.LogLimit,
		Admit: func(bytes int64) error {
			s.logBytes.Add(bytes)
			return st.Err() // a successor may be writing the same log
		},
	}
}

// whyOutputIsGone lists for users what can have become of bytes that a log lacks.
const whyOutputIsGone = "they were removed to keep within log_budget or by `allot rm`, or a worker's or the server's disk was full"

// repeat calls chore until ctx ends, and logs each new failure of it.
func (s *Server) repeat(ctx context.Context, what string, chore func() error) {
	var last string
	for pace.Sleep(ctx, upkeepEvery) {
		if err := chore(); err != nil && err.Error() != last && ctx.Err() == nil {
			last = err.Error()
			s.log.Warn("cannot tidy up", "what", what, "error", err)
		}
	}
}

// enforceRetention removes old jobs with their output, and those that pass the history's
// budget. It measures them for each new budget, and whenever a tenth of it has been written.
func (s *Server) enforceRetention(ctx context.Context) {
	var (
		last            time.Time
		budget, written int64 // at the last measurement
	)
	s.repeat(ctx, "old jobs", func() error {
		var failure error // which does not hold up the retention
		if b, w := s.historyBudget(), s.store.Written(); b != budget || w-written > b/10 {
			var trimmed bool
			trimmed, failure = s.trimHistory(ctx, b)
			if failure == nil {
				budget, written = b, w
			}
			if trimmed {
				last = time.Time{} // their rows go at once
			}
		}
		retention := s.settings.Load().Retention
		if time.Since(last) < min(cmp.Or(retention/10, time.Minute), time.Minute) {
			return failure
		}
		last = time.Now()
		for {
			began := time.Now()
			if more, err := s.removeSomeJobs(ctx, retention); err != nil || !more {
				return cmp.Or(err, failure)
			}
			if !pace.Sleep(ctx, time.Since(began)) { // the loop has the database for at least half of the time
				return nil
			}
		}
	})
}

func (s *Server) removeSomeJobs(ctx context.Context, retention time.Duration) (more bool, err error) {
	more, err = s.store.Purge(ctx, s.logs().Remove)
	if more || err != nil || retention == 0 {
		return more, err
	}
	before := time.Now().Add(-retention)
	expired, err := view(ctx, s.store, func(r store.Reader) ([]job.ID, error) { return r.Expired(before) })
	if err != nil || len(expired) == 0 {
		return false, err
	}
	return true, s.loop.inspect(ctx, func(l *loop) error { return l.store.Expire(before) })
}
