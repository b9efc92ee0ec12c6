package server

import (
	"cmp"
	"context"

	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/server/store"
)

// usualBudget is the default for logs and for snapshots, each, on a disk that is large enough.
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
	if settings.Store != "" { // PostgreSQL's disk cannot be seen from here
		return cmp.Or(settings.HistoryBudget, usualBudget/2)
	}
	return cmp.Or(settings.HistoryBudget, tasklog.DefaultBudget(string(s.home), usualBudget)/2)
}

// bulkyInput is a size of spec and environment that few jobs reach.
const bulkyInput = 256 << 10

// surplusJobs returns the ended jobs to remove for the rest to take at most goal. Of one
// user's, those come first that cost the usage report least for the room that they free.
func (s *Server) surplusJobs(ctx context.Context, goal int64) ([]job.ID, error) {
	var (
		held            tasklog.Holdings[job.ID]
		bulky, ordinary []store.EndedJob
	)
	err := s.store.EachEndedJob(ctx, func(j store.EndedJob) {
		switch {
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
	for _, jobs := range [][]store.EndedJob{bulky, ordinary} {
		for _, j := range jobs {
			held.Add(j.Owner, j.ID, j.Bytes)
		}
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
		err = s.loop.inspect(ctx, func(l *loop) (err error) {
			surplus, err = l.store.ExpireSome(surplus)
			return err
		})
	}
	return trimmed, err
}

func (s *Server) snapshotBudget(ctx context.Context) workdir.Budget {
	return workdir.Budget{
		Bytes: cmp.Or(s.settings.Load().SnapshotBudget, tasklog.DefaultBudget(s.shelf.Path, usualBudget)),
		Uses: func() (map[workdir.Key]workdir.Use, error) {
			uses, err := view(ctx, s.store, store.Reader.ArchiveUses)
			return uses, cmp.Or(err, storeFailure(s.store.Err())) // a successor may have jobs by now
		},
	}
}
