package tasklog

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/allot/allot/internal/model/job"
)

// usage is what one log takes on disk.
type usage struct {
	id      job.AttemptID
	bytes   int64
	written int64 // when it was last written, in nanoseconds since 1970
}

// Owner says which user a log belongs to, and how far its attempt has come.
type Owner struct {
	User  string
	Job   job.ID
	Phase Phase
}

// OwnerLookup returns the owners of logs. It leaves out the attempts that it does not know.
type OwnerLookup func([]job.AttemptID) (map[job.AttemptID]Owner, error)

// Phase orders a user's logs by how little they would be missed.
type Phase int

// The phases. Logs in an earlier phase are removed first.
const (
	JobEnded Phase = iota
	AttemptEnded
	AttemptRunning
)

// Trim keeps the logs within budget, and returns the bytes that they take afterwards. If they are over
// it, Trim removes whole logs until a tenth of the budget is free.
//
// Logs with no owner go first. Each further log is taken from the user who has the most bytes at that
// point. A user's logs go in the order of their phases and, within a phase, the least recently written
// first. ownersOf is called only if something must be removed.
func (f Folder) Trim(ctx context.Context, budget int64, ownersOf OwnerLookup) (total int64, err error) {
	logs, err := f.measure(ctx)
	ids := make([]job.AttemptID, len(logs))
	for i, log := range logs {
		ids[i] = log.id
		total += log.bytes
	}
	if err != nil || total <= budget {
		return total, err
	}
	owners, err := ownersOf(ids)
	if err != nil {
		return total, err
	}
	slices.SortStableFunc(logs, func(a, b usage) int { return cmp.Compare(owners[a.id].Phase, owners[b.id].Phase) })
	var (
		unowned []usage
		held    Holdings[usage]
	)
	for _, log := range logs {
		if owner, known := owners[log.id]; known {
			held.Add(owner.User, log, log.bytes)
		} else {
			unowned = append(unowned, log)
		}
	}
	goal := budget - budget/10
	for _, log := range append(unowned, held.Take(goal)...) {
		if total <= goal || ctx.Err() != nil {
			break
		}
		if failure := f.Remove(log.id); failure != nil {
			err = cmp.Or(err, failure)
		} else {
			total -= log.bytes
		}
	}
	return total, err
}

// Size returns what a log takes on disk.
func (f Folder) Size(id job.AttemptID) (bytes int64) {
	starts, _ := f.log(id).starts() // what cannot be listed is not counted
	for _, start := range starts {
		bytes += fileSize(f.log(id).segment(start))
	}
	return bytes
}

// measure returns the usage of every log, the least recently written first.
func (f Folder) measure(ctx context.Context) ([]usage, error) {
	byID := map[job.AttemptID]usage{}
	err := fs.WalkDir(os.DirFS(f.Path), ".", func(path string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil && !entry.IsDir() {
			info, err = entry.Info()
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if id, isLog := attemptOf(path); isLog && info != nil {
			log := byID[id]
			byID[id] = usage{id, log.bytes + inBlocks(info.Size()), max(log.written, info.ModTime().UnixNano())}
		}
		return ctx.Err()
	})
	logs := slices.Collect(maps.Values(byID))
	slices.SortFunc(logs, func(a, b usage) int { return cmp.Or(cmp.Compare(a.written, b.written), cmp.Compare(a.id, b.id)) })
	return logs, err
}

// attemptOf returns the attempt that a segment belongs to, given its path within the Folder.
func attemptOf(path string) (job.AttemptID, bool) {
	_, name, _ := strings.Cut(path, "/")
	name, _, _ = strings.Cut(name, moreSuffix+"/")
	id, err := strconv.ParseInt(name, 10, 64)
	return job.AttemptID(id), err == nil
}
