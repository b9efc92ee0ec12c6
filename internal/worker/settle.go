package worker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/allot/allot/internal/files/kept"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/supervise"
)

// storeTries is how often an attempt's files are listed, if they keep changing as they are stored.
const storeTries = 3

// settle stores an attempt's files, or tells the server where they stay. It reports whether any do.
func (k *keeper) settle(ctx context.Context, w *workplace, result *wire.Result) (stays bool) {
	stays, err := k.store(ctx, w)
	for try := 1; try < storeTries && errors.Is(err, errChanged); try++ {
		stays, err = k.store(ctx, w)
	}
	if err == nil || ctx.Err() != nil {
		return stays
	}
	k.shelter(w)
	k.node.log.Warn("an attempt's files stay on this node", "attempt", w.Attempt, "folder", w.Dir, "reason", err)
	request := &wire.SettleFilesRequest{Of: w.ref(), LeftDir: w.Dir, Note: fmt.Sprintf("%.1000s", err), TookOver: int64(w.TookOver)}
	if k.transfers.settle(ctx, request) != nil {
		note := strings.ToValidUTF8(fmt.Sprintf("its files stay on its node in %s: %s", w.Dir, request.Note), "?")
		result.Note = strings.TrimPrefix(result.Note+"; "+note, "; ")
	}
	return true
}

// choice is what is to be stored of a workplace.
type choice struct {
	*kept.Listing
	as   supervise.Rights
	root *os.Root
	note string // for the user, if a glob has matched nothing
}

// store makes an attempt's files its task's. stays says that the copy has others that could not be stored.
func (k *keeper) store(ctx context.Context, w *workplace) (stays bool, _ error) {
	as, err := supervise.RightsOf(w.User, k.node.self)
	if err != nil {
		return false, err
	}
	root, err := openRoot(as, w.Dir)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) && !w.Query.Disposable {
		return false, nil // the task could not be launched there, or has removed the folder
	} else if err != nil {
		return false, err
	}
	defer root.Close()
	found, err := scan(as, root, w.Query)
	if err != nil {
		return false, err
	}
	chosen := choice{Listing: found, as: as, root: root}
	if w.Succeeded && !w.Follower {
		chosen.note = describePaths(found.Unmatched(w.Query.Globs), "it wrote no file for %s in its outputs")
	}
	if w.Partial != "" {
		chosen.note = w.Partial
	} else if chosen.note != "" && w.Query.Disposable {
		return k.storeAll(ctx, w, chosen)
	}
	return k.send(ctx, w, chosen)
}

// storeAll is for a copy in which a glob has matched nothing. The file that was meant may have another name,
// and would go with the copy, so all that has changed is stored. If that cannot be, then what did match is
// stored, and the copy stays.
func (k *keeper) storeAll(ctx context.Context, w *workplace, matched choice) (stays bool, err error) {
	all, query := matched, w.Query
	query.Globs = nil
	all.Listing, err = scan(all.as, all.root, query)
	if err == nil {
		if len(all.Files) > len(matched.Files) {
			all.note += ", so all that it wrote is kept"
		}
		stays, err = k.send(ctx, w, all)
	}
	switch {
	case err == nil || ctx.Err() != nil:
		return stays, err
	case len(matched.Files) == 0 || errors.Is(err, errChanged):
		return false, fmt.Errorf("%s, and %w", matched.note, err)
	}
	matched.note = fmt.Sprintf("%s, and %.500s", matched.note, err)
	w.Partial = matched.note
	if err := k.saved.save(w); err != nil { // or a later worker might take what is stored for all of it
		return false, err
	}
	return k.send(ctx, w, matched)
}

// send stores the chosen files. It asks the server nothing if there are none, and were none.
func (k *keeper) send(ctx context.Context, w *workplace, c choice) (stays bool, _ error) {
	if len(c.Files) == 0 && !w.Resumed && !w.Left && c.describe() == "" {
		return false, nil
	}
	incomplete := func() bool { return w.Partial != "" || len(c.Unreadable) > 0 }
	w.Bytes, w.Changes = kept.Bytes(c.Files), len(c.Files)
	if stored, err := k.transfers.announce(ctx, w.ref(), w.Bytes); err != nil {
		return false, err
	} else if err := c.as(func() error { return c.Hash(ctx, c.root, w.Query.Disposable) }); err != nil || stored {
		return incomplete(), err
	}
	if err := k.transfers.offer(ctx, w.ref(), c.Files); err != nil {
		return false, err
	}
	if err := k.transfers.upload(ctx, w.ref(), c.as, c.root, c.Files); err != nil {
		return false, err
	}
	request := &wire.SettleFilesRequest{
		Of: w.ref(), Complete: true, Changes: int32(len(c.Files)), Note: c.describe(), TookOver: int64(w.TookOver),
	}
	if incomplete() {
		k.shelter(w)
		request.LeftDir = w.Dir
	}
	return incomplete(), k.transfers.settle(ctx, request)
}

func scan(as supervise.Rights, root *os.Root, query kept.Query) (found *kept.Listing, err error) {
	err = as(func() error {
		found, err = kept.Scan(root, query)
		return err
	})
	return found, err
}

// describe says what a user might look for among the files in vain.
func (c choice) describe() string {
	notes := []string{
		describePaths(c.Unreadable, "its user may not read %s"),
		describePaths(c.Outward, "a link that leads out of its folder is not kept: %s"),
		c.note,
	}
	return strings.Join(slices.DeleteFunc(notes, func(note string) bool { return note == "" }), "; ")
}

// describePaths puts the first of the paths into the format, and counts the others. Without any it returns "".
func describePaths(paths []string, format string) string {
	switch len(paths) {
	case 0:
		return ""
	case 1:
		return fmt.Sprintf(format, fmt.Sprintf("%.200s", paths[0]))
	}
	return fmt.Sprintf(format, fmt.Sprintf("%.200s and %d more", slices.Min(paths), len(paths)-1))
}
