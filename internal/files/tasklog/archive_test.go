package tasklog

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"pgregory.net/rapid"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/files/blob"
	"github.com/allot/allot/internal/model/job"
)

// objectStore is a folder that counts its requests, and can be down.
type objectStore struct {
	path     string
	requests int
	outage   error
}

type objectFolder struct {
	blob.Folder

	of *objectStore
}

func (f objectFolder) request() error {
	f.of.requests++
	return f.of.outage
}

func (f objectFolder) Put(ctx context.Context, name, path string) error {
	if err := f.request(); err != nil {
		return err
	}
	return f.Folder.Put(ctx, name, path)
}

func (f objectFolder) List(ctx context.Context) ([]blob.Info, error) {
	blobs, err := f.Folder.List(ctx)
	return blobs, errors.Join(err, f.request())
}

func (f objectFolder) ReadAt(ctx context.Context, name string, into []byte, offset int64) error {
	return errors.Join(f.Folder.ReadAt(ctx, name, into, offset), f.request())
}

func newArchive(t *testing.T) (*Archive, *objectStore) {
	store := &objectStore{path: t.TempDir()}
	within := func(folder string) blob.Store {
		return objectFolder{blob.Folder(filepath.Join(store.path, folder)), store}
	}
	return &Archive{Within: within, Draft: filepath.Join(t.TempDir(), "draft")}, store
}

func store(t rapid.TB, f Folder, id job.AttemptID, chunks ...Chunk) {
	appender := f.Appender(id)
	for _, c := range chunks {
		expect.OK(t, appender.Append(c))
	}
	expect.OK(t, appender.Close())
}

func printed(bytes int64) func() Extent { return func() Extent { return Extent{Printed: bytes} } }

// bytesOf returns each byte of output by its offset.
func bytesOf(chunks []Chunk) map[int64]byte {
	all := map[int64]byte{}
	for _, c := range chunks {
		for i, b := range c.Data {
			all[c.Offset+int64(i)] = b
		}
	}
	return all
}

func TestALogReadsTheSameAsItMoves(t *testing.T) {
	ctx, f := t.Context(), Folder{Path: t.TempDir(), Limit: MinLimit}
	archive, _ := newArchive(t)
	var id job.AttemptID
	rapid.Check(t, func(t *rapid.T) {
		id++
		var end int64
		for range rapid.IntRange(1, 12).Draw(t, "writes") {
			c := pattern(end, rapid.IntRange(1, 700).Draw(t, "size"), rapid.Bool().Draw(t, "stderr"))
			store(t, f, id, c)
			end = c.End()
		}
		from := rapid.Int64Range(0, end).Draw(t, "from")
		want := bytesOf(drain(t, f.Reader(id, from)))
		reader := f.OfJob(ctx, job.ID(id), archive).Reader(id, from, printed(end))
		var got []Chunk
		for range rapid.IntRange(0, 5).Draw(t, "reads before the move") {
			if c, err := reader.Next(); err == nil {
				got = append(got, c)
			}
		}
		expect.OK(t, archive.Take(ctx, f, job.ID(id), []job.AttemptID{id}))
		expect.Equal(t, "left in the folder", f.List(), nil)
		expect.Equal(t, "read", bytesOf(append(got, drain(t, reader)...)), want)
	})
}

func TestManySmallLogsTakeFewRequests(t *testing.T) {
	ctx, f := t.Context(), Folder{Path: t.TempDir()}
	archive, objects := newArchive(t)
	var ids []job.AttemptID
	for id := range job.AttemptID(packLogs + 10) {
		store(t, f, id+1, pattern(int64(id), 20, false))
		ids = append(ids, id+1)
	}
	expect.OK(t, archive.Take(ctx, f, 1, ids))
	expect.Equal(t, "requests to store them", objects.requests, 2)
	logs := f.OfJob(ctx, 1, archive)
	for _, id := range ids {
		want := pattern(int64(id-1), 20, false)
		expect.Equal(t, "a log", drain(t, logs.Reader(id, 0, printed(want.End()))), []Chunk{want})
		expect.Equal(t, "one that is gone", drain(t, logs.Reader(id+2*packLogs, 0, printed(1))), nil)
	}
	expect.Equal(t, "requests with those to read them", objects.requests, 5)
}

func TestAnOutageLosesNoLog(t *testing.T) {
	ctx, f, whole := t.Context(), Folder{Path: t.TempDir()}, pattern(0, 3*blockBytes, false)
	archive, objects := newArchive(t)
	read := func(extent Extent) int {
		var bytes int
		for _, c := range drain(t, f.OfJob(ctx, 1, archive).Reader(7, 0, func() Extent { return extent })) {
			expect.Equal(t, "a chunk", string(c.Data) == string(whole.Data[bytes:c.End()]), true)
			bytes += len(c.Data)
		}
		return bytes
	}
	store(t, f, 7, whole)
	objects.outage = blob.ErrUnavailable
	expect.Error(t, archive.Take(ctx, f, 1, []job.AttemptID{7}), "unavailable")
	expect.Equal(t, "from the folder", read(Extent{whole.End(), true}), len(whole.Data))
	objects.outage = nil
	expect.OK(t, archive.Take(ctx, f, 1, []job.AttemptID{7}))
	store(t, f, 7, pattern(0, 10, false)) // as a deposed server has
	expect.OK(t, archive.Take(ctx, f, 1, []job.AttemptID{7}))
	expect.Equal(t, "from the archive", read(Extent{Printed: whole.End()}), len(whole.Data))
	expect.Equal(t, "of an attempt that was lost", read(Extent{Unsure: true}), len(whole.Data))
	objects.outage = blob.ErrUnavailable
	expect.Error(t, expect.ErrorOf(f.OfJob(ctx, 1, archive).Reader(7, 0, printed(1)).Next()), "unavailable")
}

func TestAnArchiveKeepsItsBudget(t *testing.T) {
	ctx, f := t.Context(), Folder{Path: t.TempDir()}
	archive, objects := newArchive(t)
	for id := range job.ID(5) {
		store(t, f, job.AttemptID(id+1), pattern(0, 10_000, false))
		expect.OK(t, archive.Take(ctx, f, id+1, []job.AttemptID{job.AttemptID(id + 1)}))
	}
	foreign := filepath.Join(objects.path, "notes.txt")
	expect.OK(t, os.WriteFile(foreign, nil, 0o600))
	owners := map[job.ID]Owner{1: {User: "quiet"}, 2: {User: "noisy", Phase: AttemptEnded}, 3: {User: "noisy"}, 4: {User: "noisy"}}
	kept := func(budget int64) (jobs []job.ID) {
		expect.Value(archive.Trim(ctx, budget, func([]job.ID) (map[job.ID]Owner, error) { return owners, nil }))
		for _, pack := range expect.Value(archive.Packs(ctx, 0)) {
			jobs = append(jobs, pack.Job)
		}
		return jobs
	}
	expect.Equal(t, "with room", kept(1<<20), []job.ID{1, 2, 3, 4})
	expect.Equal(t, "with too little", kept(35_000), []job.ID{1, 2, 4})
	expect.OK(t, expect.ErrorOf(os.Stat(foreign)))
}
