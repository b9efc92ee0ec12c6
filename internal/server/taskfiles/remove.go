package taskfiles

import (
	"context"
	"errors"
	"time"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

// draftLife is how long an upload may rest before it has to begin anew.
const draftLife = 24 * time.Hour

// Remove deletes the files of a job's attempts up to last, and returns the bytes that this frees. Their
// workers then remove what was left on the nodes.
func (l *Library) Remove(ctx context.Context, id job.ID, last job.AttemptID) (freed int64, _ error) {
	l.purging.Lock()
	defer l.purging.Unlock()
	l.mu.Lock()
	err := l.store.RemoveFileSets(id, last)
	l.mu.Unlock()
	if err != nil {
		return 0, rpc.StoreError(err)
	}
	freed, err = l.purge(ctx)
	if err != nil {
		l.stale.Raise()
	}
	return freed, rpc.WithCode(connect.CodeUnavailable, err)
}

// Expired says that jobs have been removed, whose files are to follow.
func (l *Library) Expired() { l.stale.Raise() }

// Tidy deletes stale sets as they come, until ctx ends. Now and then it also looks for contents that a
// crash has left without a set.
func (l *Library) Tidy(ctx context.Context) {
	const retryPause = 10 * time.Second
	sweeps := time.NewTicker(draftLife / 4)
	defer sweeps.Stop()
	for sweep := true; ctx.Err() == nil; {
		l.purging.Lock()
		_, err := l.purge(ctx)
		l.purging.Unlock()
		if sweep {
			err = errors.Join(err, l.contents.Sweep(ctx, time.Now().Add(-draftLife), l.isUsed(ctx)))
		}
		if err != nil && ctx.Err() == nil {
			l.log.Warn("cannot tidy up", "what", "old files", "error", err)
			pace.Sleep(ctx, retryPause)
			continue
		}
		select {
		case <-sweeps.C:
			sweep = true
		case <-l.stale:
			sweep = false
		case <-ctx.Done():
		}
	}
}

// purge deletes all stale sets in short steps, with the contents that no other set has.
func (l *Library) purge(ctx context.Context) (freed int64, _ error) {
	for {
		var (
			rows    []store.FileRow
			emptied []store.FileSet
		)
		err := l.store.View(ctx, func(r store.Reader) (err error) {
			rows, emptied, err = r.StaleFiles()
			return err
		})
		if err != nil || len(rows)+len(emptied) == 0 {
			return freed, err
		}
		l.mu.Lock()
		err, l.inexact = l.store.PurgeFiles(rows, emptied), true
		l.mu.Unlock()
		for _, row := range rows {
			if err == nil && row.Content != "" {
				var bytes int64
				bytes, err = l.contents.Drop(ctx, row.Content, l.isUsed(ctx))
				freed += bytes
			}
		}
		if err != nil {
			return freed, err
		}
	}
}

func (l *Library) isUsed(ctx context.Context) func(workdir.Key) (bool, error) {
	return func(key workdir.Key) (bool, error) {
		used, err := rpc.View(ctx, l.store, func(r store.Reader) (bool, error) { return r.UsesContent(key) })
		return used, errors.Join(err, l.store.Err()) // a successor may have sets by now
	}
}
