package tasklog

import (
	"archive/zip"
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/allot/allot/internal/files/blob"
	"github.com/allot/allot/internal/model/job"
)

// A pack is closed once it has reached either of these.
const (
	packBytes = 64 << 20
	packLogs  = 5000
)

// Archive holds the logs of ended attempts in an object store.
//
// A request for each log would cost more than a short task does, so the logs of one job go together in packs.
// A pack is the blob JOB/FIRST-LAST-HASH.zip, named for its lowest and highest attempt and for its content. It
// has an uncompressed entry ATTEMPT/OFFSET for each segment. No other record of it is kept, so a database
// that has gone back in time still finds every log.
type Archive struct {
	// Within returns the store of the blobs in one of the archive's folders or, for "", in all of them.
	Within func(folder string) blob.Store
	// Draft is the path of a local file in which packs are made.
	Draft string

	stored atomic.Int64
}

// Pack describes a pack.
type Pack struct {
	Job         job.ID
	First, Last job.AttemptID
	Bytes       int64

	name string // within its job's folder
}

func (a *Archive) folder(of job.ID) blob.Store { return a.Within(strconv.FormatInt(int64(of), 10)) }

// Stored returns the bytes that Take has stored so far.
func (a *Archive) Stored() int64 { return a.stored.Load() }

// Take moves the logs of some ended attempts of one job from a folder to the archive. A log leaves the folder
// only once the archive has it, so after an error Take can be called again. Only one call may run at a time.
func (a *Archive) Take(ctx context.Context, from Folder, of job.ID, ids []job.AttemptID) error {
	defer os.Remove(a.Draft)
	for ids = slices.Sorted(slices.Values(ids)); len(ids) > 0; {
		pack, done, err := a.draft(ctx, from, ids)
		if err != nil {
			return err
		}
		if pack.First != 0 {
			if err := a.folder(of).Put(ctx, pack.name, a.Draft); err != nil {
				return err
			}
			a.stored.Add(pack.Bytes) // before the logs go, since this tells a reader to look for new packs
		}
		for _, id := range ids[:done] {
			if err := from.Remove(id); err != nil {
				return err
			}
		}
		ids = ids[done:]
	}
	return nil
}

// draft writes a pack of the first few logs, and returns how many of ids it has dealt with. If none of those
// has a log, the pack's First is zero.
func (a *Archive) draft(ctx context.Context, from Folder, ids []job.AttemptID) (pack Pack, done int, err error) {
	file, err := os.OpenFile(a.Draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return pack, 0, err
	}
	defer file.Close()
	hash := sha256.New()
	packer := packer{zip.NewWriter(bufio.NewWriterSize(io.MultiWriter(file, hash), MaxChunk)), make([]byte, MaxChunk)}
	for ; done < min(len(ids), packLogs) && pack.Bytes < packBytes; done++ {
		bytes, err := packer.add(from, ids[done])
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return pack, 0, err
		}
		if bytes > 0 {
			pack.First, pack.Last, pack.Bytes = cmp.Or(pack.First, ids[done]), ids[done], pack.Bytes+bytes
		}
	}
	if err := packer.Close(); err != nil {
		return pack, 0, err
	}
	pack.name = fmt.Sprintf("%d-%d-%x.zip", pack.First, pack.Last, hash.Sum(nil)[:8])
	pack.Bytes, err = file.Seek(0, io.SeekCurrent)
	return pack, done, cmp.Or(err, file.Close())
}

type packer struct {
	*zip.Writer

	buffer []byte
}

// add adds a log's segments, if it has any, and returns their bytes.
func (p packer) add(from Folder, id job.AttemptID) (total int64, _ error) {
	starts, err := from.log(id).starts()
	if err != nil {
		return 0, err
	}
	for _, start := range starts {
		bytes, err := p.addFile(fmt.Sprintf("%d/%d", id, start), from.log(id).segment(start))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return 0, err
		}
		total += bytes
	}
	return total, nil
}

func (p packer) addFile(name, path string) (int64, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	entry, err := p.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Store})
	if err != nil {
		return 0, err
	}
	return io.CopyBuffer(entry, struct{ io.Reader }{file}, p.buffer) // the file's own WriteTo would make a buffer for each log
}

// Packs lists the packs of one job or, for zero, of all. They are in the order of their first attempts.
func (a *Archive) Packs(ctx context.Context, of job.ID) (packs []Pack, _ error) {
	store, folder := a.Within(""), ""
	if of != 0 {
		store, folder = a.folder(of), fmt.Sprint(of, "/")
	}
	blobs, err := store.List(ctx)
	for _, found := range blobs {
		pack := Pack{Bytes: found.Size, name: path.Base(found.Name)}
		if _, err := fmt.Sscanf(folder+found.Name, "%d/%d-%d-", &pack.Job, &pack.First, &pack.Last); err == nil {
			packs = append(packs, pack)
		}
	}
	slices.SortFunc(packs, func(a, b Pack) int { return cmp.Or(cmp.Compare(a.First, b.First), cmp.Compare(a.name, b.name)) })
	return packs, err
}

// Remove deletes packs, and returns the bytes that this frees.
func (a *Archive) Remove(ctx context.Context, packs []Pack) (freed int64, _ error) {
	for _, pack := range packs {
		if err := a.folder(pack.Job).Remove(ctx, pack.name); err != nil {
			return freed, err
		}
		freed += pack.Bytes
	}
	return freed, nil
}

// Trim removes the packs of the jobs that ownersOf leaves out, and returns the bytes of the rest. If those are
// over budget, it removes more as Folder.Trim does.
func (a *Archive) Trim(ctx context.Context, budget int64, ownersOf func([]job.ID) (map[job.ID]Owner, error)) (total int64, _ error) {
	packs, err := a.Packs(ctx, 0)
	if err != nil {
		return 0, err
	}
	ids := make([]job.ID, len(packs))
	for i, pack := range packs {
		ids[i] = pack.Job
	}
	slices.Sort(ids)
	owners, err := ownersOf(slices.Compact(ids))
	if err != nil {
		return 0, err
	}
	slices.SortStableFunc(packs, func(a, b Pack) int { return cmp.Compare(owners[a.Job].Phase, owners[b.Job].Phase) })
	var (
		surplus []Pack
		held    Holdings[Pack]
	)
	for _, pack := range packs {
		if owner, known := owners[pack.Job]; known {
			held.Add(owner.User, pack, pack.Bytes)
		} else {
			surplus = append(surplus, pack)
		}
	}
	if held.Total() > budget {
		surplus = append(surplus, held.Take(budget-budget/10)...)
	}
	_, err = a.Remove(ctx, surplus)
	return held.Total(), err
}
