package taskfiles

import (
	"context"
	"errors"
	"io/fs"
	"math"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/files/kept"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

// PageSize is the most files in one page.
const PageSize = 1000

// Span is the files of a job's tasks from one to another, both included.
type Span struct {
	Job      job.ID
	From, To store.TaskKey
	Position int // where to begin among the files of From
}

// OfJob returns the span of all a job's files.
func OfJob(id job.ID) Span { return Span{Job: id, To: store.TaskKey{Stage: math.MaxInt32}} }

// OfStage returns the span of a stage's files.
func OfStage(id job.ID, stage int) Span {
	return Span{Job: id, From: store.TaskKey{Stage: stage}, To: store.TaskKey{Stage: stage, Ordinal: math.MaxInt32}}
}

// OfTask returns the span of a task's files.
func OfTask(id job.ID, task store.TaskKey) Span { return Span{Job: id, From: task, To: task} }

// Entry is a file of a task, or a path that the task has deleted from its snapshot.
type Entry struct {
	store.TaskKey
	Index int // the task's number for users
	kept.File
}

// Page returns the first entries of a span, and the span of the rest, which is nil if there are no more.
func (l *Library) Page(ctx context.Context, span Span, limit int) (entries []Entry, rest *Span, err error) {
	err = l.store.View(ctx, func(r store.Reader) error {
		sets, err := r.CurrentFileSets(span.Job, span.From, span.To, limit+1)
		for i, set := range sets {
			from := 0
			if set.TaskKey == span.From {
				from = span.Position
			}
			rows, err := r.Files(set, from, limit+1-len(entries))
			if err != nil {
				return err
			} else if i == limit {
				rest = &Span{span.Job, set.TaskKey, span.To, 0}
				return nil
			}
			for _, row := range rows {
				if len(entries) == limit {
					rest = &Span{span.Job, set.TaskKey, span.To, row.Position}
					return nil
				}
				entries = append(entries, Entry{set.TaskKey, set.Index, row.File})
			}
		}
		return err
	})
	return entries, rest, rpc.StoreError(err)
}

// Each passes every page of a span to use, until that fails.
func (l *Library) Each(ctx context.Context, span Span, use func([]Entry) error) error {
	for rest := &span; rest != nil; {
		entries, next, err := l.Page(ctx, *rest, PageSize)
		if err == nil && len(entries) > 0 {
			err = use(entries)
		}
		if err != nil {
			return err
		}
		rest = next
	}
	return nil
}

// Read returns up to limit bytes, from an offset on, of a content that one of an owner's jobs has kept.
func (l *Library) Read(ctx context.Context, of job.ID, owner string, digest workdir.Digest, offset int64, limit int) ([]byte, error) {
	key := workdir.KeyOf(owner, digest)
	if digest == kept.EmptyDigest {
		return nil, nil
	}
	size, err := l.contentSize(ctx, of, 0, key)
	if err != nil || offset >= size {
		return nil, err
	} else if offset < 0 {
		return nil, rpc.Errorf(connect.CodeInvalidArgument, "an offset cannot be negative")
	}
	piece := make([]byte, min(int64(limit), size-offset))
	err = l.contents.ReadAt(ctx, key, piece, offset)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, rpc.Errorf(connect.CodeDataLoss, "the server's storage has lost it")
	}
	return piece, rpc.StorageError(connect.CodeDataLoss, err)
}

func (l *Library) contentSize(ctx context.Context, of job.ID, id job.AttemptID, key workdir.Key) (int64, error) {
	return rpc.View(ctx, l.store, func(r store.Reader) (int64, error) {
		size, err := r.ContentSize(key, of, id)
		if errors.Is(err, store.ErrNotFound) {
			return 0, rpc.Errorf(connect.CodeNotFound, "job %d has no such file: it may have been removed, or replaced by a later attempt's", of)
		}
		return size, err
	})
}
