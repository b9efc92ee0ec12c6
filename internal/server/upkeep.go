package server

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

// upkeepEvery is how often the server looks whether there is anything to remove.
const upkeepEvery = time.Second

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

// enforceRetention removes, with their output, the jobs that are older than the retention or that
// exceed the history's budget. It measures the history when the budget changes, and whenever a tenth of
// the budget has been written.
func (s *Server) enforceRetention(ctx context.Context) {
	var (
		last            time.Time
		budget, written int64 // at the last measurement
	)
	s.repeat(ctx, "old jobs", func() error {
		var failure error // a failure to trim does not hold up the retention
		if b, w := s.historyBudget(), s.store.Written(); b != budget || w-written > b/10 {
			var trimmed bool
			trimmed, failure = s.trimHistory(ctx, b)
			if failure == nil {
				budget, written = b, w
			}
			if trimmed {
				last = time.Time{} // so that their rows are purged at once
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
			if !pace.Sleep(ctx, time.Since(began)) { // leaves the database to the loop for at least half of the time
				return nil
			}
		}
	})
}

func (s *Server) removeSomeJobs(ctx context.Context, retention time.Duration) (more bool, err error) {
	more, err = s.store.Purge(ctx, s.logs().Remove)
	if more {
		s.library.Expired()
	}
	if more || err != nil || retention == 0 {
		return more, err
	}
	before := time.Now().Add(-retention)
	expired, err := rpc.View(ctx, s.store, func(r store.Reader) ([]job.ID, error) { return r.Expired(before) })
	if err != nil || len(expired) == 0 {
		return false, err
	}
	return true, s.store.Expiring(func() error {
		return s.loop.inspect(ctx, func(l *loop) error { return l.store.Expire(before) })
	})
}

// usualBudget is the default budget for logs, and also for snapshots, on a disk that is large enough.
const usualBudget = 20 << 30

// enforceLogBudget measures the logs as a term begins, and again whenever what has
// been written since could have taken them past the budget.
func (s *Server) enforceLogBudget(ctx context.Context) {
	measured, byDefault := false, tasklog.DefaultBudget(s.logs().Path, usualBudget)
	s.repeat(ctx, "old output", func() error {
		budget := cmp.Or(s.settings.Load().LogBudget, byDefault)
		if measured && s.logBytes.Load() <= budget {
			return nil
		}
		s.logBytes.Store(0)
		left, err := s.logs().Trim(ctx, budget, func(ids []job.AttemptID) (map[job.AttemptID]tasklog.Owner, error) {
			s.log.Info("removing output of whoever holds most, to keep within log_budget", "bytes", budget)
			return s.store.LogOwners(ctx, ids)
		})
		s.logBytes.Add(left)
		measured = true
		return err
	})
}

// historyBudget returns the bytes that ended jobs may take in the database.
func (s *Server) historyBudget() int64 {
	settings := s.settings.Load()
	if s.db.Shared() { // PostgreSQL's disk cannot be seen from here
		return cmp.Or(settings.HistoryBudget, usualBudget/2)
	}
	return cmp.Or(settings.HistoryBudget, tasklog.DefaultBudget(string(s.home), usualBudget)/2)
}

// bulkyInput is a size of spec and environment that few jobs reach.
const bulkyInput = 256 << 10

// surplusJobs returns the ended jobs to remove so that the rest take at most goal. Among one user's
// jobs, the first to go are those that the usage report misses least for the room that they free: those
// that never ran, and then the bulky ones. A job that has kept files stays, since they would go with it.
func (s *Server) surplusJobs(ctx context.Context, goal int64) ([]job.ID, error) {
	var (
		held            tasklog.Holdings[job.ID]
		bulky, ordinary []store.EndedJob
	)
	err := s.store.EachEndedJob(ctx, func(j store.EndedJob) {
		switch {
		case j.HasFiles:
			held.Pin(j.Owner, j.Bytes)
		case !j.Ran:
			held.Add(j.Owner, j.ID, j.Bytes)
		case j.Input >= bulkyInput:
			bulky = append(bulky, j)
		default:
			ordinary = append(ordinary, j)
		}
	})
	if err != nil {
		return nil, err
	}
	for _, j := range append(bulky, ordinary...) {
		held.Add(j.Owner, j.ID, j.Bytes)
	}
	return held.Take(goal), nil
}

// trimHistory expires ended jobs until a tenth of the budget is free, and reports whether there were any.
func (s *Server) trimHistory(ctx context.Context, budget int64) (trimmed bool, _ error) {
	surplus, err := s.surplusJobs(ctx, budget-budget/10)
	trimmed = len(surplus) > 0
	if trimmed {
		s.log.Info("removing ended jobs of whoever holds most, to keep within history_budget", "bytes", budget, "jobs", len(surplus))
	}
	for err == nil && len(surplus) > 0 {
		err = s.store.Expiring(func() error {
			return s.loop.inspect(ctx, func(l *loop) (err error) {
				surplus, err = l.store.ExpireSome(surplus)
				return err
			})
		})
	}
	return trimmed, err
}

// eraseEvery is how often old environments are looked for, and how long the files may keep
// an erased one while more are being erased. A scrub slows the commits that follow it.
const eraseEvery = time.Minute

// eraseEnvironments erases the environments that have outlasted store.EnvironmentLife. It scrubs the
// database when the term begins, and whenever erasures have paused.
func (s *Server) eraseEnvironments(ctx context.Context) {
	var (
		looked, scrubbedAt time.Time
		seen, scrubbed     int64 = 0, -1 // counts of erasures
	)
	s.repeat(ctx, "old environments", func() error {
		if time.Since(looked) > eraseEvery {
			if err := s.expireEnvironments(ctx); err != nil {
				return err
			}
			looked = time.Now()
		}
		erasures := s.store.Erasures()
		paused := erasures == seen
		seen = erasures
		if erasures == scrubbed || !paused && time.Since(scrubbedAt) < eraseEvery {
			return nil
		}
		done, err := s.store.Scrub(ctx)
		if done {
			scrubbed, scrubbedAt = erasures, time.Now()
		}
		return err
	})
}

func (s *Server) expireEnvironments(ctx context.Context) error {
	for now := time.Now(); ; {
		expired, err := rpc.View(ctx, s.store, func(r store.Reader) ([]job.ID, error) { return r.ExpiredEnvironments(now) })
		if err != nil || len(expired) == 0 {
			return err
		}
		if err := s.loop.inspect(ctx, func(l *loop) error { return l.store.ExpireEnvironments(now) }); err != nil {
			return err
		}
	}
}

// cancelIdleJobs cancels the interactive jobs that have been left alone.
func (s *Server) cancelIdleJobs(ctx context.Context) {
	s.repeat(ctx, "deserted jobs", func() error {
		limit := s.settings.Load().DetachedLimit
		for _, id := range s.loop.idleJobs.TakeExpired(limit) {
			note := fmt.Sprintf("nobody was attached to it for %s", job.FormatDuration(limit))
			if err := s.loop.change(ctx, func(l *loop) error {
				if !l.core.Knows(id) {
					return nil
				}
				return l.core.CancelFor(id, false, note)
			}); err != nil {
				return err
			}
		}
		return nil
	})
}
