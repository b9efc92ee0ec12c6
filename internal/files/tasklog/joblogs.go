package tasklog

import (
	"archive/zip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/allot/allot/internal/files/blob"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

const (
	// blockBytes is how much of a pack is fetched at once.
	blockBytes = 1 << 20
	// maxOpenPacks bounds the packs whose index and block one JobLogs keeps.
	maxOpenPacks = 8
)

// JobLogs reads one job's logs for one request, whether they are in a folder or have moved to an archive. It
// is not safe for concurrent use, and nor are its readers.
type JobLogs struct {
	ctx     context.Context
	folder  Folder
	archive *Archive
	job     job.ID

	packs  []Pack
	listed int64 // what archive.Stored returned before packs were listed, or -1
	open   map[string]packIndex
}

// packIndex holds the logs in one pack.
type packIndex map[job.AttemptID]packedLog

// OfJob returns a job's logs, which can be read for as long as ctx lasts. archive may be nil.
func (f Folder) OfJob(ctx context.Context, id job.ID, archive *Archive) *JobLogs {
	return &JobLogs{ctx: ctx, folder: f, archive: archive, job: id, listed: -1, open: map[string]packIndex{}}
}

// Extent is what is known of a log's length.
type Extent struct {
	Printed int64 // it has at least these bytes, unless some were lost
	Unsure  bool  // its attempt has ended unseen, and may have printed more under an earlier leader
}

// ExtentOf returns what an attempt's record says of its log.
func ExtentOf(attempt *state.AttemptRecord) Extent {
	return Extent{attempt.Printed, attempt.Outcome != job.OutcomeRunning && attempt.ExitCode == nil}
}

// Reader is Folder.Reader for a log that may move. It calls extent at the end of what it has, and asks the
// archive only if more is to be expected. So an object store that is down keeps nobody from the folder.
func (l *JobLogs) Reader(id job.AttemptID, offset int64, extent func() Extent) *Reader {
	r := l.folder.Reader(id, offset)
	if l.archive == nil {
		return r
	}
	var tried []string
	r.elsewhere = func() (segments, error) {
		if known := extent(); r.offset < known.Printed || known.Unsure && !l.inFolder(id) {
			return l.find(id, &tried)
		}
		return nil, nil
	}
	return r
}

func (l *JobLogs) inFolder(id job.AttemptID) bool {
	_, err := os.Stat(string(l.folder.log(id)))
	return err == nil
}

// find returns an attempt's log from a pack that has not been tried, or nil. After a failover, two servers may
// each have archived a part of one log.
func (l *JobLogs) find(id job.AttemptID, tried *[]string) (segments, error) {
	for {
		for i := range l.packs {
			pack := &l.packs[i]
			if id < pack.First || id > pack.Last || slices.Contains(*tried, pack.name) {
				continue
			}
			index, err := l.index(pack)
			if err != nil {
				return nil, err
			}
			*tried = append(*tried, pack.name)
			if log := index[id]; log != nil {
				return log, nil
			}
		}
		stored := l.archive.Stored()
		if stored == l.listed {
			return nil, nil
		}
		packs, err := l.archive.Packs(l.ctx, l.job)
		if err != nil {
			return nil, err
		}
		l.packs, l.listed = packs, stored
	}
}

// index returns what a pack holds. One that has been removed holds nothing.
func (l *JobLogs) index(pack *Pack) (packIndex, error) {
	if index, isOpen := l.open[pack.name]; isOpen {
		return index, nil
	}
	content := &blockReader{ctx: l.ctx, store: l.archive.folder(l.job), name: pack.name, size: pack.Bytes}
	entries, err := zip.NewReader(content, pack.Bytes)
	if errors.Is(err, fs.ErrNotExist) {
		entries = new(zip.Reader)
	} else if err != nil {
		return nil, fmt.Errorf("pack %s: %w", pack.name, err)
	}
	index := packIndex{}
	for _, entry := range entries.File {
		var (
			id    job.AttemptID
			start int64
		)
		if _, err := fmt.Sscanf(entry.Name, "%d/%d", &id, &start); err != nil {
			continue
		}
		if index[id] == nil {
			index[id] = packedLog{}
		}
		index[id][start] = packedSegment{entry, content}
	}
	if len(l.open) >= maxOpenPacks {
		clear(l.open)
	}
	l.open[pack.name] = index
	return index, nil
}

// packedLog holds a log's segments by where they begin.
type packedLog map[int64]packedSegment

type packedSegment struct {
	entry *zip.File
	pack  io.ReaderAt
}

func (p packedLog) starts() ([]int64, error) { return slices.Sorted(maps.Keys(p)), nil }

func (p packedLog) open(start int64) (segmentReader, error) {
	s, found := p[start]
	if !found {
		return nil, fs.ErrNotExist
	}
	position, err := s.entry.DataOffset()
	if err != nil {
		return nil, err
	}
	return section{io.NewSectionReader(s.pack, position, int64(s.entry.UncompressedSize64))}, nil
}

type section struct{ *io.SectionReader }

func (section) Close() error { return nil }

// blockReader reads a blob a block at a time, so that many small reads that lie together cost one request.
type blockReader struct {
	ctx   context.Context
	store blob.Store
	name  string
	size  int64

	start int64
	block []byte
}

func (b *blockReader) ReadAt(p []byte, offset int64) (int, error) {
	if offset >= b.size {
		return 0, io.EOF
	}
	end := min(offset+int64(len(p)), b.size)
	if offset < b.start || end > b.start+int64(len(b.block)) {
		length := min(max(blockBytes, end-offset), b.size)
		start, block := min(offset, b.size-length), slices.Grow(b.block[:0], int(length))[:length]
		b.block = nil // its bytes are about to be overwritten
		if err := b.store.ReadAt(b.ctx, b.name, block, start); err != nil {
			return 0, err
		}
		b.start, b.block = start, block
	}
	if n := copy(p, b.block[offset-b.start:end-b.start]); n < len(p) {
		return n, io.EOF
	}
	return len(p), nil
}
