package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/allot/allot/internal/files/kept"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/supervise"
)

const (
	// filesAtOnce is how many files of one attempt are on their way at once.
	filesAtOnce = 4
	// piecesAtOnce bounds the pieces that the whole worker has on their way, and so its memory.
	piecesAtOnce = 8
	// smallFile is the size up to which a content is sent without first asking whether the server has it.
	smallFile = 64 << 10
	// A page of an offer ends at so many changes, or bytes of their paths.
	changesPerOffer, bytesPerOffer = 500, 1 << 20
	// storagePatience is how long a server may keep answering that it cannot store or read a file, before
	// the worker gives up. A server that does not answer is awaited for ever.
	storagePatience = 10 * time.Minute
)

// errChanged means that a file is no longer what was offered.
var errChanged = errors.New("it changed while it was being stored")

// transfers makes a worker's calls about tasks' files, and repeats them while the server is away.
type transfers struct {
	server wire.WorkerFileServiceClient
	log    *slog.Logger
	pieces *semaphore.Weighted
}

func newTransfers(server wire.WorkerFileServiceClient, log *slog.Logger) *transfers {
	return &transfers{server, log, semaphore.NewWeighted(piecesAtOnce)}
}

// refusal is a server's last word on a call.
type refusal struct{ cause *connect.Error }

func (r refusal) Error() string { return r.cause.Message() }

// persist makes a call until it succeeds or is refused, or ctx ends.
func (t *transfers) persist(ctx context.Context, of *wire.AttemptRef, call func() error) error {
	answering, warned := time.Now(), time.Time{}
	for backoff := retries; ; {
		err := call()
		failure, fromCall := errors.AsType[*connect.Error](err)
		switch {
		case !fromCall:
			return err
		case !connect.IsWireError(err):
			answering = time.Now()
		case isFinal(failure.Code()) || time.Since(answering) > storagePatience:
			return refusal{failure}
		}
		if time.Since(warned) > remindAfter && ctx.Err() == nil {
			warned = time.Now()
			t.log.Warn("cannot transfer an attempt's files; the worker keeps trying", "attempt", of.Attempt, "error", err)
		}
		if !backoff.Wait(ctx) {
			return ctx.Err()
		}
	}
}

func isFinal(code connect.Code) bool {
	return code == connect.CodeNotFound || code == connect.CodeFailedPrecondition || code == connect.CodeDataLoss
}

// carry is persist for a call that carries a piece of a file.
func (t *transfers) carry(ctx context.Context, of *wire.AttemptRef, call func() error) error {
	return t.persist(ctx, of, func() error {
		if err := t.pieces.Acquire(ctx, 1); err != nil {
			return err
		}
		defer t.pieces.Release(1)
		return call()
	})
}

// announce tells the server how much an attempt has to store, and reports whether it has that already.
func (t *transfers) announce(ctx context.Context, of *wire.AttemptRef, bytes int64) (stored bool, err error) {
	err = t.persist(ctx, of, func() error {
		answer, err := t.server.OfferFiles(ctx, &wire.OfferFilesRequest{Of: of, TotalBytes: bytes})
		stored = answer.GetStored()
		return err
	})
	return stored, err
}

func (t *transfers) offer(ctx context.Context, of *wire.AttemptRef, files []kept.File) error {
	for next := 0; next < len(files); {
		page := &wire.OfferFilesRequest{Of: of, Position: int32(next)}
		for bytes := 0; next < len(files) && len(page.Changes) < changesPerOffer && bytes < bytesPerOffer; next++ {
			page.Changes = append(page.Changes, convert.ChangeToWire(files[next]))
			bytes += len(files[next].Path) + len(files[next].Link)
		}
		if err := t.persist(ctx, of, func() error {
			_, err := t.server.OfferFiles(ctx, page)
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// upload returns once the server has the contents of files that have been offered.
func (t *transfers) upload(ctx context.Context, of *wire.AttemptRef, as supervise.Rights, root *os.Root, files []kept.File) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(filesAtOnce)
	sent, progress := map[workdir.Digest]bool{}, &uploadProgress{total: kept.Bytes(files)}
	for _, file := range files {
		if file.Size == 0 || sent[file.Digest] {
			progress.stored.Add(file.Size)
			continue
		}
		sent[file.Digest] = true
		group.Go(func() error {
			var content *os.File
			err := as(func() (err error) {
				content, err = kept.Open(root, file.Path)
				return err
			})
			if err != nil {
				return err
			}
			defer content.Close()
			if err := t.uploadContent(ctx, of, file, content, progress); err != nil {
				return fmt.Errorf("%s: %w", file.Path, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// uploadProgress counts the bytes of an attempt's files.
type uploadProgress struct {
	stored atomic.Int64
	total  int64
}

// uploadContent sends what the server lacks of one file.
func (t *transfers) uploadContent(ctx context.Context, of *wire.AttemptRef, file kept.File, content io.ReaderAt, progress *uploadProgress) error {
	var offset, length int64
	if file.Size <= smallFile {
		length = file.Size
	}
	for offset < file.Size {
		err := t.carry(ctx, of, func() error {
			request := &wire.UploadFileRequest{
				Of: of, Sha256: string(file.Digest), Offset: offset, Data: make([]byte, length), StoredBytes: progress.stored.Load(), TotalBytes: progress.total,
			}
			if _, err := content.ReadAt(request.Data, offset); errors.Is(err, io.EOF) {
				return errChanged
			} else if err != nil {
				return err
			}
			answer, err := t.server.UploadFile(ctx, request)
			if err == nil {
				progress.stored.Add(answer.Received - offset)
				offset, length = answer.Received, min(file.Size-answer.Received, workdir.ChunkBytes)
			}
			return err
		})
		if refused, ok := errors.AsType[refusal](err); ok && refused.cause.Code() == connect.CodeDataLoss {
			return errChanged
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (t *transfers) settle(ctx context.Context, request *wire.SettleFilesRequest) error {
	return t.persist(ctx, request.Of, func() error {
		_, err := t.server.SettleFiles(ctx, request)
		return err
	})
}

// placement is a file, and the folder to write it below.
type placement struct {
	dir  string
	file kept.File
}

// download writes kept files into a folder, with a user's rights.
func (t *transfers) download(ctx context.Context, of *wire.AttemptRef, as supervise.Rights, target kept.Target, files []placement) error {
	target.Writer = fmt.Sprint(of.Attempt)
	target.Read = func(ctx context.Context, digest workdir.Digest, offset int64) (piece []byte, err error) {
		err = t.carry(ctx, of, func() error {
			answer, err := t.server.DownloadFile(ctx, &wire.DownloadFileRequest{Of: of, Sha256: string(digest), Offset: offset})
			piece = answer.GetData()
			return err
		})
		return piece, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(filesAtOnce)
	for _, p := range files {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return as(func() error {
				_, err := target.Put(ctx, p.dir, p.file)
				return err
			})
		})
	}
	return group.Wait()
}

// receiveAll passes each message of a call's stream to take, until that fails.
func receiveAll[M any](stream *connect.ServerStreamForClient[M], take func(*M) error) error {
	defer stream.Close()
	for stream.Receive() {
		if err := take(stream.Msg()); err != nil {
			return err
		}
	}
	return stream.Err()
}

// openRoot opens a folder with a user's rights.
func openRoot(as supervise.Rights, dir string) (root *os.Root, err error) {
	err = as(func() error {
		root, err = os.OpenRoot(dir)
		return err
	})
	return root, err
}
