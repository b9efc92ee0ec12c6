package server

import (
	"cmp"
	"context"

	"github.com/allot/allot/internal/blob"
	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/snapshot"
	"github.com/allot/allot/internal/store"
)

// usualBudget is the default for logs and for snapshots, each, on a disk that is large enough.
const usualBudget = 20 << 30

// enforceLogBudget measures the logs as a term begins, and again whenever what has
// been written since could have taken them past the budget.
func (s *Server) enforceLogBudget(ctx context.Context) {
	measured, byDefault := false, blob.DefaultBudget(s.logs().Path, usualBudget)
	s.repeat(ctx, "old output", func() error {
		budget := cmp.Or(s.settings.Load().LogBudget, byDefault)
		if measured && s.logBytes.Load() <= budget {
			return nil
		}
		s.logBytes.Store(0)
		left, err := s.logs().Trim(ctx, budget, func(ids []job.AttemptID) (map[job.AttemptID]blob.Owner, error) {
			s.log.Info("removing output of whoever holds most, to keep within log_budget", "bytes", budget)
			return s.store.LogOwners(ctx, ids)
		})
		s.logBytes.Add(left)
		measured = true
		return err
	})
}

func (s *Server) snapshotBudget(ctx context.Context) snapshot.Budget {
	return snapshot.Budget{
		Bytes: cmp.Or(s.settings.Load().SnapshotBudget, blob.DefaultBudget(s.shelf.Path, usualBudget)),
		Uses: func() (map[snapshot.Key]snapshot.Use, error) {
			uses, err := view(ctx, s.store, store.Reader.ArchiveUses)
			return uses, cmp.Or(err, storeFailure(s.store.Err())) // a successor may have jobs by now
		},
	}
}
