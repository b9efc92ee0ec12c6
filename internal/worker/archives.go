package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"time"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/wire"
)

const (
	// cacheBudget is the most bytes of archives that a worker keeps. On a small disk it keeps less.
	cacheBudget = 4 << 30
	// keysPerReview is how many archives the worker asks the server about in one call.
	keysPerReview = 200
	// reviewRetry is the pause after a review that had no answer.
	reviewRetry = 5 * time.Second
)

// archives is a worker's cache of snapshots, which it fills from the server.
type archives struct {
	cache  workdir.Cache
	server wire.WorkerServiceClient
	log    *slog.Logger
	used   pace.Signal // raised when the cache may have gained an archive
}

func newArchives(path string, server wire.WorkerServiceClient, log *slog.Logger) *archives {
	return &archives{workdir.Cache{Path: path, Budget: tasklog.DefaultBudget(path, cacheBudget)}, server, log, pace.NewSignal()}
}

func (a *archives) unpack(ctx context.Context, want workdir.Copy) error {
	err := a.cache.Unpack(ctx, want)
	a.used.Raise()
	if errors.Is(err, workdir.ErrDamaged) {
		return fmt.Errorf("%w: submit any job from the same files, and `allot retry` this one", err)
	}
	return err
}

// fetch writes an attempt's archive to w. If the server goes away, fetch waits for it and resumes at
// the same offset.
func (a *archives) fetch(ctx context.Context, id job.AttemptID, w io.Writer) error {
	request := &wire.FetchArchiveRequest{Attempt: int64(id)}
	var warned time.Time
	for backoff := retries; ; {
		err := a.resume(ctx, request, w)
		failure, fromCall := errors.AsType[*connect.Error](err)
		if !fromCall {
			return err
		}
		if code := failure.Code(); connect.IsWireError(err) && (code == connect.CodeNotFound || code == connect.CodeDataLoss) {
			return errors.New(failure.Message())
		}
		if time.Since(warned) > remindAfter && ctx.Err() == nil {
			warned = time.Now()
			a.log.Warn("cannot fetch a snapshot; the worker keeps trying", "attempt", id, "error", err)
		}
		if !backoff.Wait(ctx) {
			return ctx.Err()
		}
	}
}

func (a *archives) resume(ctx context.Context, request *wire.FetchArchiveRequest, w io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := a.server.FetchArchive(ctx, request)
	if err != nil {
		return err
	}
	defer stream.Close()
	for stream.Receive() {
		n, err := w.Write(stream.Msg().Data)
		request.Offset += int64(n)
		if err != nil {
			cancel()
			return err
		}
	}
	return stream.Err()
}

// review removes the archives whose jobs the server has removed, until ctx ends. It asks the server
// nothing while the cache is empty.
func (a *archives) review(ctx context.Context) {
	for ctx.Err() == nil {
		keys, _ := a.cache.Keys() // if the folder is unusable, the next fetch reports that
		var again <-chan time.Time
		used := a.used
		if len(keys) > 0 {
			again, used = time.After(cmp.Or(a.dropUnused(ctx, keys), reviewRetry)), nil
		}
		select {
		case <-again:
		case <-used:
		case <-ctx.Done():
		}
	}
}

// clear empties the cache, to make room on a full disk, and reports whether it held anything.
func (a *archives) clear(ctx context.Context) bool {
	// An archive that is being fetched is not waited for.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	keys, _ := a.cache.Keys() // the caller knows that the disk has trouble
	for _, key := range keys {
		_ = a.cache.Remove(ctx, key)
	}
	return len(keys) > 0
}

// dropUnused removes the archives that the server no longer needs. It returns the pause that the server
// wants before the next review, or zero if it did not answer.
func (a *archives) dropUnused(ctx context.Context, all []workdir.Key) (pause time.Duration) {
	for keys := range slices.Chunk(all, keysPerReview) {
		request := new(wire.ReviewArchivesRequest)
		for _, key := range keys {
			request.Keys = append(request.Keys, string(key))
		}
		answer, err := a.server.ReviewArchives(ctx, request)
		if err != nil {
			return 0
		}
		for _, key := range keys {
			if !slices.Contains(answer.Unused, string(key)) {
				continue
			}
			if err := a.cache.Remove(ctx, key); err != nil && ctx.Err() == nil {
				a.log.Error("cannot remove a cached snapshot", "error", err)
			}
		}
		pause = answer.Pause.AsDuration()
	}
	return pause
}
