package tasklog

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"slices"

	"github.com/allot/allot/internal/model/job"
)

// Reader reads one log, and can go on as it grows. It is not safe for concurrent use.
type Reader struct {
	log      segments
	offset   int64         // the log's offset of the next byte to return
	start    int64         // the offset at which the current segment begins
	position int64         // the position of the next record in that segment's file
	file     segmentReader // that file, if it is open

	// elsewhere, if set, is called at the end of log. It returns another copy that may hold more, or nil.
	elsewhere func() (segments, error)
}

// segments is one copy of a log.
type segments interface {
	// starts lists where the segments begin, in order.
	starts() ([]int64, error)
	// open returns fs.ErrNotExist for a segment that is not there.
	open(start int64) (segmentReader, error)
}

type segmentReader interface {
	io.ReaderAt
	io.Closer
}

// Reader returns a reader of the log from offset on. The log need not exist yet.
func (f Folder) Reader(id job.AttemptID, offset int64) *Reader {
	return &Reader{log: f.log(id), offset: offset}
}

// Offset is the end of what has been read. A chunk that begins later follows a gap.
func (r *Reader) Offset() int64 { return r.offset }

// Next returns the next output, which the caller may keep. It returns io.EOF if
// there is no more for now.
func (r *Reader) Next() (Chunk, error) {
	for {
		c, end := r.nextInCopy()
		if !errors.Is(end, io.EOF) || r.elsewhere == nil {
			return c, end
		}
		other, err := r.elsewhere()
		if other == nil {
			return Chunk{}, cmp.Or(err, end)
		}
		r.Close()
		r.log, r.start, r.position = other, 0, 0
	}
}

func (r *Reader) nextInCopy() (Chunk, error) {
	for {
		// The segments are listed before reading. A segment that has a successor is complete, so nothing can
		// be added to it between reading it and moving on.
		starts, err := r.log.starts()
		if err != nil {
			return Chunk{}, err
		}
		i, _ := slices.BinarySearch(starts, r.start+1)
		later := starts[i:]
		if len(later) == 0 || later[0] > r.offset {
			c, err := r.read()
			if err != nil || len(c.Data) > 0 {
				return c, err
			}
			if len(later) == 0 {
				return Chunk{}, io.EOF
			}
		}
		r.Close()
		r.start, r.position = later[0], 0
	}
}

// Close gives up the reader's descriptor. A later Next opens it again.
func (r *Reader) Close() {
	if r.file != nil {
		r.file.Close()
		r.file = nil
	}
}

// read joins the segment's next records into one chunk, for as long as they continue the same stream
// without a gap.
func (r *Reader) read() (joined Chunk, err error) {
	if r.file == nil {
		file, err := r.log.open(r.start)
		if errors.Is(err, fs.ErrNotExist) {
			return Chunk{}, nil
		} else if err != nil {
			return Chunk{}, err
		}
		r.file = file
	}
	r.position, err = scan(r.file, r.position, func(c Chunk) bool {
		c = c.from(r.offset)
		if len(joined.Data) == 0 {
			joined.Offset, joined.Stderr = c.Offset, c.Stderr
		} else if c.Offset != r.offset || c.Stderr != joined.Stderr || len(joined.Data)+len(c.Data) > MaxChunk {
			return false
		}
		joined.Data = append(joined.Data, c.Data...)
		r.offset = c.End()
		return true
	})
	if len(joined.Data) > 0 {
		return joined, nil // if the error persists, the next call returns it
	}
	return Chunk{}, err
}
