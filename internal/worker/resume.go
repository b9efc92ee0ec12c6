package worker

import (
	"context"
	"os"
	"slices"

	"github.com/allot/allot/internal/files/kept"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/supervise"
)

// earlierFiles are what an attempt starts with, beyond its snapshot.
type earlierFiles struct {
	deleted, own []placement
	// peers are the files of the rest of its gang, as a shared disk would show them. They are not its own
	// to keep, unless it changes them.
	peers []placement
	// leftBy is the attempt that has left newer files than these on this node, if any.
	leftBy job.AttemptID
}

func (e *earlierFiles) empty() bool { return len(e.deleted)+len(e.own)+len(e.peers) == 0 }

func (t *transfers) listEarlier(ctx context.Context, of *wire.AttemptRef) (e earlierFiles, err error) {
	err = t.persist(ctx, of, func() error {
		stream, err := t.server.ListEarlierFiles(ctx, &wire.ListEarlierFilesRequest{Of: of})
		if err != nil {
			return err
		}
		e = earlierFiles{}
		taken := map[string]bool{}
		return receiveAll(stream, func(page *wire.ListEarlierFilesResponse) error {
			e.leftBy = max(e.leftBy, job.AttemptID(page.LeftBy))
			for _, change := range page.Own {
				if file := convert.ChangeFromWire(change); file.Deleted {
					e.deleted = append(e.deleted, placement{file: file})
				} else {
					e.own, taken[file.Path] = append(e.own, placement{file: file}), true
				}
			}
			for _, message := range page.Peers {
				if file := convert.FileFromAPI(message); !taken[file.Path] {
					e.peers, taken[file.Path] = append(e.peers, placement{file: file}), true
				}
			}
			return nil
		})
	})
	return e, err
}

// furnish writes an attempt's earlier files into its workplace and, for a copy, takes the baseline.
func (t *transfers) furnish(ctx context.Context, w *workplace, as supervise.Rights, e earlierFiles) error {
	w.Resumed = len(e.deleted)+len(e.own) > 0
	if !w.Query.Disposable && e.empty() {
		return nil
	}
	root, err := openRoot(as, w.Dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if !w.Query.Disposable { // on a shared disk the files are there, and may be newer than those that were stored
		return t.download(ctx, w.ref(), as, kept.Target{Root: root, Overwrite: kept.IfOlder}, slices.Concat(e.own, e.peers))
	}
	w.Query.Baseline, err = takeBaseline(as, root)
	if err != nil {
		return err
	}
	for _, files := range [][]placement{e.deleted, e.peers, e.own} {
		if err := t.download(ctx, w.ref(), as, kept.Target{Root: root, Overwrite: kept.Anything}, files); err != nil {
			return err
		}
	}
	if len(e.peers) == 0 {
		return nil
	}
	now, err := takeBaseline(as, root)
	for _, peer := range e.peers {
		w.Query.Baseline[peer.file.Path] = now[peer.file.Path]
	}
	return err
}

func takeBaseline(as supervise.Rights, root *os.Root) (baseline kept.Baseline, err error) {
	err = as(func() error {
		baseline, err = kept.TakeBaseline(root)
		return err
	})
	return baseline, err
}
