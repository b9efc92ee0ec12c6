package server

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/files/blob"
	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

const (
	// gatherTime is how long an ended log waits for others of its job, unless the job ends first.
	gatherTime = 10 * time.Second
	// lastMoveTime is how long a server that stops goes on moving logs.
	lastMoveTime = 3 * time.Second
)

// archiver moves the logs of ended attempts from the server's folder to the bucket, beside the loop. It
// outlasts terms, since a deposed server may hold logs that its successor lacks.
//
// What waits to be moved is known only in memory. After a restart, it is whatever the folder still holds.
type archiver struct {
	tasklog.Archive

	folder  tasklog.Folder
	moving  *semaphore.Weighted // held to move a job's logs, and to remove them
	leading atomic.Bool

	mu      sync.Mutex
	waiting map[job.ID]*endedLogs
}

type endedLogs struct {
	ids []job.AttemptID
	due time.Time
}

func newArchiver(s *Server) *archiver {
	within := func(folder string) blob.Store { return s.bucketFolder("logs", folder) }
	return &archiver{
		Archive: tasklog.Archive{Within: within, Draft: s.home.LogDraft()},
		folder:  tasklog.Folder{Path: s.inStore(s.folders.logs.path)},
		moving:  semaphore.NewWeighted(1),
		waiting: map[job.ID]*endedLogs{},
	}
}

// notice takes note of the attempts and jobs that a stored batch has ended. It is called on the loop.
func (a *archiver) notice(ready *state.Ready) {
	a.mu.Lock()
	defer a.mu.Unlock()
	due := time.Now().Add(gatherTime)
	for i := range ready.Attempts {
		if attempt := &ready.Attempts[i]; attempt.Outcome != job.OutcomeRunning && tasklog.ExtentOf(attempt) != (tasklog.Extent{}) {
			a.add(attempt.Job, due, attempt.ID)
		}
	}
	for i := range ready.Jobs {
		if logs := a.waiting[ready.Jobs[i].ID]; logs != nil && ready.Jobs[i].State.Ended() {
			logs.due = time.Time{}
		}
	}
}

// add needs mu.
func (a *archiver) add(of job.ID, due time.Time, ids ...job.AttemptID) {
	if a.waiting[of] == nil {
		a.waiting[of] = &endedLogs{due: due}
	}
	a.waiting[of].ids = append(a.waiting[of].ids, ids...)
}

// findLeftovers takes note of the ended logs that the folder holds.
func (a *archiver) findLeftovers(ctx context.Context, ownersOf func(context.Context, []job.AttemptID) (map[job.AttemptID]tasklog.Owner, error)) error {
	ids := a.folder.List()
	if len(ids) == 0 {
		return nil
	}
	owners, err := ownersOf(ctx, ids)
	for id, owner := range owners {
		if owner.Phase != tasklog.AttemptRunning {
			a.mu.Lock()
			a.add(owner.Job, time.Time{}, id)
			a.mu.Unlock()
		}
	}
	return err
}

// move moves the logs that are due by a time. Those that it cannot move stay in the folder, and keep waiting.
func (a *archiver) move(ctx context.Context, by time.Time) (failure error) {
	for _, of := range a.dueJobs(by) {
		err := a.moveJob(ctx, of)
		if errors.Is(err, blob.ErrUnavailable) || ctx.Err() != nil {
			return err
		}
		failure = cmp.Or(failure, err)
	}
	return failure
}

func (a *archiver) dueJobs(by time.Time) (due []job.ID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for of, logs := range a.waiting {
		if !logs.due.After(by) {
			due = append(due, of)
		}
	}
	return due
}

func (a *archiver) moveJob(ctx context.Context, of job.ID) error {
	if err := a.moving.Acquire(ctx, 1); err != nil {
		return err
	}
	defer a.moving.Release(1)
	a.mu.Lock()
	logs := a.waiting[of]
	delete(a.waiting, of)
	a.mu.Unlock()
	err := a.Take(ctx, a.folder, of, logs.ids)
	if err != nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.add(of, logs.due, logs.ids...)
	}
	return err
}

// removeJob removes a job's archived logs up to an attempt, and returns the bytes that they took. The caller
// must have removed them from the folder.
func (a *archiver) removeJob(ctx context.Context, of job.ID, last job.AttemptID) (int64, error) {
	if err := a.moving.Acquire(ctx, 1); err != nil { // a pack of them may be on its way
		return 0, err
	}
	defer a.moving.Release(1)
	packs, err := a.Packs(ctx, of)
	if err != nil {
		return 0, err
	}
	return a.Remove(ctx, slices.DeleteFunc(packs, func(pack tasklog.Pack) bool { return pack.Last > last }))
}

// archive returns where ended logs go, or nil if they stay in their folder.
func (s *Server) archive() *tasklog.Archive {
	if s.archiver == nil {
		return nil
	}
	return &s.archiver.Archive
}

// startMoving keeps moving logs and older blobs to the bucket, if there is one, until stop is called. That
// gives the last logs a moment to follow.
func (s *Server) startMoving() (stop func()) {
	if s.bucket == nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	var chores sync.WaitGroup
	chores.Go(func() { s.moveLeftovers(ctx) })
	chores.Go(func() {
		s.persist(ctx, "ended logs", func() (bool, error) { return false, s.archiver.move(ctx, time.Now()) })
	})
	return func() {
		cancel()
		chores.Wait()
		ctx, cancel := context.WithTimeout(context.Background(), lastMoveTime)
		defer cancel()
		if err := s.archiver.move(ctx, time.Now().Add(gatherTime)); err != nil {
			s.log.Warn("some logs stay on this machine until its server starts again", "error", err)
		}
	}
}

// persist calls a chore that uses the bucket until it is done or ctx ends, less often while it fails.
func (s *Server) persist(ctx context.Context, what string, chore func() (done bool, err error)) {
	backoff, failing := pace.Backoff{First: upkeepEvery, Max: 15 * upkeepEvery}, false
	for backoff.Wait(ctx) {
		done, err := chore()
		switch {
		case err == nil && done:
			return
		case err == nil:
			backoff.Reset()
		case !failing && ctx.Err() == nil:
			s.log.Warn("cannot bring the object store up to date, and will keep trying", "what", what, "error", err)
		}
		failing = err != nil
	}
}

// moveLeftovers moves the blobs that the folders held before there was a bucket. Then, whenever this server
// stands by, it looks for logs of its own whose attempts have ended under another.
func (s *Server) moveLeftovers(ctx context.Context) {
	s.persist(ctx, "older snapshots and files", func() (bool, error) {
		if recorded, err := s.recordedBucket(ctx); err != nil || recorded == "" { // the leader still looks for them in the folders
			return false, err
		}
		return true, errors.Join(s.snapshotShelf().move(ctx), s.fileShelf().move(ctx))
	})
	if !s.db.Shared() {
		return
	}
	var next time.Time
	backoff := pace.Backoff{First: 5 * time.Second, Max: 10 * time.Minute} // a shared folder is never empty for long
	s.persist(ctx, "a standby's logs", func() (bool, error) {
		if s.archiver.leading.Load() {
			next = time.Time{}
			backoff.Reset()
			return false, nil
		}
		if time.Now().Before(next) {
			return false, nil
		}
		next = time.Now().Add(backoff.Next())
		return false, s.archiver.findLeftovers(ctx, s.db.LogOwners)
	})
}

// tendArchive is a term's part. It has the loop report ended logs, and finds those that earlier terms have left.
// Then it removes from the archive those of jobs that are gone, and those that the budget has no room for.
func (s *Server) tendArchive(ctx context.Context) {
	if s.archiver == nil {
		return
	}
	s.archiver.leading.Store(true)
	defer s.archiver.leading.Store(false)
	if s.loop.inspect(ctx, func(l *loop) error { l.archiver = s.archiver; return nil }) != nil { // what ends before this is a leftover
		return
	}
	s.persist(ctx, "older logs", func() (bool, error) { return true, s.archiver.findLeftovers(ctx, s.store.LogOwners) })
	var (
		measured      time.Time
		total, stored int64 // at that time
	)
	s.persist(ctx, "old output", func() (bool, error) {
		budget, now := cmp.Or(s.settings.Load().LogBudget, usualBudget), s.archiver.Stored()
		if time.Since(measured) < s.uploadLife() && total+now-stored <= budget {
			return false, nil
		}
		left, err := s.archiver.Trim(ctx, budget, func(ids []job.ID) (map[job.ID]tasklog.Owner, error) { return s.store.JobOwners(ctx, ids) })
		if err == nil {
			measured, total, stored = time.Now(), left, now
		}
		return false, err
	})
}
