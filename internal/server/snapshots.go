package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/server/gate"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

// A snapshot that no job uses yet is kept for as long as the retention, within these bounds.
const (
	minUploadLife = 2 * time.Second
	maxUploadLife = time.Hour
)

func (s backend) Upload(ctx context.Context, upload workdir.Upload) (int64, error) {
	if err := s.archives.Reserve(ctx, upload, s.snapshotBudget(ctx)); errors.Is(err, workdir.ErrNoRoom) {
		return 0, rpc.WithCode(connect.CodeFailedPrecondition, err)
	} else if err != nil {
		return 0, rpc.WithCode(connect.CodeUnavailable, err)
	}
	received, err := s.archives.Add(ctx, upload)
	switch {
	case errors.Is(err, workdir.ErrDamaged):
		return 0, rpc.WithCode(connect.CodeDataLoss, err)
	case err != nil:
		return 0, rpc.StorageError(connect.CodeResourceExhausted, fmt.Errorf("the server cannot store the snapshot: %w", err))
	}
	return received, nil
}

// pinSnapshot keeps a submission's snapshot, if it names one, from being removed until release is
// called.
func (s *Server) pinSnapshot(ctx context.Context, user string, spec *job.Spec) (release func(), err error) {
	if spec.Snapshot == "" {
		return func() {}, nil
	}
	digest, err := workdir.ParseDigest(spec.Snapshot)
	if err != nil {
		return nil, rpc.WithCode(connect.CodeInvalidArgument, err)
	}
	release, err = s.archives.Retain(ctx, workdir.KeyOf(user, digest))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, rpc.Errorf(connect.CodeNotFound, "the server has no snapshot %s from %s: upload it first", digest, user)
	}
	return release, rpc.StorageError(connect.CodeInternal, err)
}

// pinForRetry keeps a job's snapshot, if it has one, from being removed until release is called. If the
// snapshot is gone, it refuses the retry, whose attempts would all fail. The retry must call keep
// within the loop, to record that the job uses it again.
func (s *Server) pinForRetry(ctx context.Context, id job.ID, spec *job.Spec) (keep func(*loop) error, release func(), _ error) {
	if spec.Snapshot == "" {
		return func(*loop) error { return nil }, func() {}, nil
	}
	found, err := rpc.ViewJob(ctx, s.store, id)
	if err != nil {
		return nil, nil, err
	}
	key := workdir.KeyOf(found.Owner.Name, workdir.Digest(spec.Snapshot))
	release, err = s.archives.Retain(ctx, key)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, rpc.Errorf(connect.CodeFailedPrecondition,
			"the snapshot of job %d is gone, by `allot rm` or to keep within snapshot_budget: submit any job from the same files, and then retry this one", id)
	}
	return func(l *loop) error { return rpc.StoreError(l.store.KeepArchive(id, key)) }, release, rpc.StorageError(connect.CodeInternal, err)
}

func (w workerService) FetchArchive(ctx context.Context, request *wire.FetchArchiveRequest, stream *connect.ServerStream[wire.FetchArchiveResponse]) error {
	key, err := w.archiveFor(ctx, job.AttemptID(request.Attempt))
	if err != nil {
		return err
	}
	file, err := w.archives.Open(ctx, key, request.Offset)
	if errors.Is(err, fs.ErrNotExist) {
		return rpc.Errorf(connect.CodeNotFound, "the server does not have it: its file was removed; submit any job from the same files, and then retry this one")
	} else if err != nil {
		return rpc.StorageError(connect.CodeDataLoss, err)
	}
	defer file.Close()
	piece := make([]byte, workdir.ChunkBytes/8) // a thousand workers may ask at once
	for ctx.Err() == nil {
		n, err := io.ReadFull(file, piece)
		if n == 0 && errors.Is(err, io.EOF) {
			return nil
		} else if n == 0 {
			return rpc.StorageError(connect.CodeDataLoss, err)
		}
		if err := stream.Send(&wire.FetchArchiveResponse{Data: piece[:n]}); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// archiveFor returns the key of an attempt's snapshot, if the attempt runs on a node that belongs to
// the caller.
func (s *Server) archiveFor(ctx context.Context, id job.AttemptID) (workdir.Key, error) {
	credential, poolNode := gate.RequestOf(ctx).Caller.Credential()
	none := rpc.Errorf(connect.CodeNotFound, "this worker runs no attempt %d with a snapshot", id)
	attempt := s.loop.live.Get(id)
	if attempt == nil {
		return "", none
	}
	key, err := rpc.View(ctx, s.store, func(r store.Reader) (workdir.Key, error) {
		if holder, err := r.NodeCredential(attempt.Node); attempt.Node != poolNode && (err != nil || holder != credential) {
			return "", cmp.Or(err, none)
		}
		return r.ArchiveOf(attempt.Job)
	})
	if errors.Is(err, store.ErrNotFound) {
		return "", none
	}
	return key, err
}

func (w workerService) ReviewArchives(ctx context.Context, request *wire.ReviewArchivesRequest) (*wire.ReviewArchivesResponse, error) {
	response := &wire.ReviewArchivesResponse{Pause: durationpb.New(w.sweepPause())}
	for _, key := range request.Keys {
		if used, err := w.usesArchive(ctx, workdir.Key(key)); err != nil {
			return nil, err
		} else if !used {
			response.Unused = append(response.Unused, key)
		}
	}
	return response, nil
}

func (s *Server) usesArchive(ctx context.Context, key workdir.Key) (bool, error) {
	used, err := rpc.View(ctx, s.store, func(r store.Reader) (bool, error) { return r.UsesArchive(key) })
	return used, cmp.Or(err, rpc.StoreError(s.store.Err())) // a successor may have jobs by now
}

func (s *Server) uploadLife() time.Duration {
	return min(max(cmp.Or(s.settings.Load().Retention, maxUploadLife), minUploadLife), maxUploadLife)
}

func (s *Server) sweepPause() time.Duration { return max(s.uploadLife()/10, upkeepEvery) }

// sweepSnapshots removes the snapshots whose jobs have been removed, or never came, and
// those that a lowered budget has no room for. Each upload makes its own room.
func (s *Server) sweepSnapshots(ctx context.Context) {
	var (
		last       time.Time
		lastBudget int64
	)
	s.repeat(ctx, "old snapshots", func() error {
		budget := s.settings.Load().SnapshotBudget
		if time.Since(last) < s.sweepPause() && budget == lastBudget {
			return nil
		}
		last, lastBudget = time.Now(), budget
		err := s.archives.Sweep(ctx, last.Add(-s.uploadLife()), func(key workdir.Key) (bool, error) { return s.usesArchive(ctx, key) })
		return errors.Join(err, s.archives.Trim(ctx, s.snapshotBudget(ctx)))
	})
}

func (s *Server) snapshotBudget(ctx context.Context) workdir.Budget {
	return workdir.Budget{
		Bytes: cmp.Or(s.settings.Load().SnapshotBudget, s.defaultBudget(s.archives.Path)),
		Uses: func() (map[workdir.Key]workdir.Use, error) {
			uses, err := rpc.View(ctx, s.store, store.Reader.ArchiveUses)
			return uses, cmp.Or(err, rpc.StoreError(s.store.Err())) // a successor may have jobs by now
		},
	}
}
