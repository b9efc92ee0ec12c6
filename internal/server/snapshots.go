package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/server/store"
)

// An upload waits for its job as long as the retention, within these bounds.
const (
	minUploadLife = 2 * time.Second
	maxUploadLife = time.Hour
)

var (
	uploads   = callClass{"uploads", 2 * workdir.ChunkBytes, 16} // with room for base64
	downloads = callClass{"downloads", calls.bodyBytes, 1024}
)

// newShelf returns the snapshots of a store.
func (s *Server) newShelf(st *store.Store) *workdir.Store {
	return &workdir.Store{Path: filepath.Join(s.folders.snapshots.path, st.ID())}
}

type snapshotService struct{ *Server }

func (s snapshotService) GetSnapshotLimit(context.Context, *allotv1.GetSnapshotLimitRequest) (*allotv1.GetSnapshotLimitResponse, error) {
	return &allotv1.GetSnapshotLimitResponse{Bytes: s.settings.Load().SnapshotLimit}, nil
}

func (s snapshotService) UploadSnapshot(ctx context.Context, request *allotv1.UploadSnapshotRequest) (*allotv1.UploadSnapshotResponse, error) {
	digest, err := workdir.ParseDigest(request.Digest)
	switch limit := s.settings.Load().SnapshotLimit; {
	case err != nil:
		return nil, withCode(connect.CodeInvalidArgument, err)
	case request.Size > limit:
		return nil, errorf(connect.CodeInvalidArgument, "a snapshot of %s is over the server's snapshot_limit of %s", workdir.FormatSize(request.Size), workdir.FormatSize(limit))
	case request.Size <= 0 || request.Offset < 0 || request.Offset > request.Size-int64(len(request.Data)):
		return nil, errorf(connect.CodeInvalidArgument, "%d bytes at offset %d are not within a snapshot of %d", len(request.Data), request.Offset, request.Size)
	}
	upload := workdir.Upload{User: requestOf(ctx).caller.Name, Digest: digest, Size: request.Size, Offset: request.Offset, Data: request.Data}
	if err := s.shelf.Reserve(upload, s.snapshotBudget(ctx)); errors.Is(err, workdir.ErrNoRoom) {
		return nil, withCode(connect.CodeFailedPrecondition, err)
	} else if err != nil {
		return nil, withCode(connect.CodeUnavailable, err)
	}
	received, err := s.shelf.Add(ctx, upload)
	switch {
	case errors.Is(err, workdir.ErrDamaged):
		return nil, withCode(connect.CodeDataLoss, err)
	case err != nil:
		return nil, withCode(connect.CodeResourceExhausted, fmt.Errorf("the server cannot store the snapshot: %w", err))
	}
	return &allotv1.UploadSnapshotResponse{Received: received}, nil
}

// holdSnapshot keeps a submission's snapshot, if it names one, until release.
func (s *Server) holdSnapshot(user string, spec *job.Spec) (release func(), err error) {
	if spec.Snapshot == "" {
		return func() {}, nil
	}
	digest, err := workdir.ParseDigest(spec.Snapshot)
	if err != nil {
		return nil, withCode(connect.CodeInvalidArgument, err)
	}
	release, err = s.shelf.Hold(workdir.KeyOf(user, digest))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errorf(connect.CodeNotFound, "the server has no snapshot %s from %s: upload it first", digest, user)
	}
	return release, withCode(connect.CodeInternal, err)
}

func (w workerService) FetchArchive(ctx context.Context, request *wire.FetchArchiveRequest, stream *connect.ServerStream[wire.FetchArchiveResponse]) error {
	key, err := w.archiveFor(ctx, job.AttemptID(request.Attempt))
	if err != nil {
		return err
	}
	file, err := w.shelf.Open(key)
	if errors.Is(err, fs.ErrNotExist) {
		return errorf(connect.CodeNotFound, "the server does not have it: its file was removed; submit any job from the same files, and then retry this one")
	} else if err != nil {
		return withCode(connect.CodeDataLoss, err)
	}
	defer file.Close()
	piece := make([]byte, workdir.ChunkBytes/8) // a thousand workers may ask at once
	for offset := request.Offset; ctx.Err() == nil; {
		n, err := file.ReadAt(piece, offset)
		if n == 0 && errors.Is(err, io.EOF) {
			return nil
		} else if n == 0 {
			return withCode(connect.CodeDataLoss, err)
		}
		if err := stream.Send(&wire.FetchArchiveResponse{Data: piece[:n]}); err != nil {
			return err
		}
		offset += int64(n)
	}
	return ctx.Err()
}

// archiveFor returns the snapshot of an attempt that runs on a node of the caller's.
func (s *Server) archiveFor(ctx context.Context, id job.AttemptID) (workdir.Key, error) {
	credential, borrowed := socketCredential, ""
	if key := requestOf(ctx).caller.key; key != nil {
		credential, borrowed = key.ID, key.node
	}
	none := errorf(connect.CodeNotFound, "this worker runs no attempt %d with a snapshot", id)
	attempt := s.loop.live.get(id)
	if attempt == nil {
		return "", none
	}
	key, err := view(ctx, s.store, func(r store.Reader) (workdir.Key, error) {
		if holder, err := r.NodeCredential(attempt.node); attempt.node != borrowed && (err != nil || holder != credential) {
			return "", cmp.Or(err, none)
		}
		return r.ArchiveOf(attempt.job)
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
	used, err := view(ctx, s.store, func(r store.Reader) (bool, error) { return r.UsesArchive(key) })
	return used, cmp.Or(err, storeFailure(s.store.Err())) // a successor may have jobs by now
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
		err := s.shelf.Sweep(last.Add(-s.uploadLife()), func(key workdir.Key) (bool, error) { return s.usesArchive(ctx, key) })
		return errors.Join(err, s.shelf.Trim(s.snapshotBudget(ctx)))
	})
}
