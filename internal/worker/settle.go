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

// store makes an attempt's files its task's. stays says that some could not be read, although the rest were stored.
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
	var unmatched []string
	if w.Succeeded {
		unmatched = found.Unmatched(w.Expected)
	}
	if len(unmatched) == 0 {
		return k.send(ctx, w, as, root, found, "")
	}
	slip := fmt.Sprintf("it wrote no file for %.400s in its outputs", strings.Join(unmatched, " or "))
	if !w.Query.Disposable {
		return k.send(ctx, w, as, root, found, slip)
	}
	// The file that was meant may have another name, and would go with the copy.
	all, err := scan(as, root, w.everything())
	if err == nil {
		note := slip
		if len(all.Files) > len(found.Files) {
			note += ", so all that it wrote is kept"
		}
		stays, err = k.send(ctx, w, as, root, all, note)
	}
	if err != nil {
		return false, fmt.Errorf("%s, and %w", slip, err)
	}
	return stays, nil
}

// send stores the files that were found, with a note for the user. It asks the server nothing if there are
// none, and were none.
func (k *keeper) send(ctx context.Context, w *workplace, as supervise.Rights, root *os.Root, found *kept.Listing, note string) (stays bool, _ error) {
	if len(found.Files) == 0 && !w.Resumed && !w.Left && describeOmissions(found, note) == "" {
		return false, nil
	}
	w.Bytes, w.Changes = kept.Bytes(found.Files), len(found.Files)
	if stored, err := k.transfers.announce(ctx, w.ref(), w.Bytes); err != nil {
		return false, err
	} else if err := as(func() error { return found.Hash(ctx, root, w.Query.Disposable) }); err != nil || stored {
		return len(found.Unreadable) > 0, err
	}
	if err := k.transfers.offer(ctx, w.ref(), found.Files); err != nil {
		return false, err
	}
	if err := k.transfers.upload(ctx, w.ref(), as, root, found.Files); err != nil {
		return false, err
	}
	request := &wire.SettleFilesRequest{
		Of: w.ref(), Complete: true, Changes: int32(len(found.Files)), Note: describeOmissions(found, note), TookOver: int64(w.TookOver),
	}
	if len(found.Unreadable) > 0 {
		k.shelter(w)
		request.LeftDir = w.Dir
	}
	return request.LeftDir != "", k.transfers.settle(ctx, request)
}

func scan(as supervise.Rights, root *os.Root, query kept.Query) (found *kept.Listing, err error) {
	err = as(func() error {
		found, err = kept.Scan(root, query)
		return err
	})
	return found, err
}

// describeOmissions says what a user might look for among the files in vain, and ends with a note, if any.
func describeOmissions(found *kept.Listing, last string) string {
	notes := []string{
		describePaths(found.Unreadable, "its user may not read %s"),
		describePaths(found.Outward, "a link that leads out of its folder is not kept: %s"),
		last,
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
