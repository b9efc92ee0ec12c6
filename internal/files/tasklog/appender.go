package tasklog

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/allot/allot/internal/model/job"
)

// Appender adds to one log. It is not safe for concurrent use.
type Appender struct {
	log      logPath
	limit    int64
	admit    func(bytes int64) error
	credit   int64     // the bytes that may be written before the free space is checked again
	segments []segment // the log's segments, in order; empty until findEnd has run
	end      int64     // the offset after the last byte stored
	file     *os.File  // the last segment, if it is open
}

// segment is one file of a log: the log's offset at which it begins, and its size on disk.
type segment struct{ start, size int64 }

// Appender returns an appender that goes on from what the log already holds.
// It touches no file until it is given data.
func (f Folder) Appender(id job.AttemptID) *Appender {
	return &Appender{log: f.log(id), limit: f.limit(), admit: f.Admit}
}

// Append stores the part of c that lies beyond the log's end. If c begins later
// than that, the log has a gap. After an error, such as a full disk, the log is
// still sound and Append may be called again.
func (a *Appender) Append(c Chunk) error {
	if c.Offset < 0 || c.End() < c.Offset {
		return fmt.Errorf("output cannot begin at offset %d", c.Offset)
	}
	if len(a.segments) == 0 && len(c.Data) > 0 {
		if err := a.findEnd(); err != nil {
			return err
		}
	}
	for c = c.from(a.end); len(c.Data) > 0; c = c.from(a.end) {
		if err := a.write(c); err != nil {
			return err
		}
	}
	return nil
}

// Close gives up the appender's descriptor. A later Append opens it again, cheaply.
func (a *Appender) Close() error {
	if a.file == nil {
		return nil
	}
	err := a.file.Close()
	a.file = nil
	return err
}

// findEnd reads the log's segments and finds its end. It truncates a partly written record there.
func (a *Appender) findEnd() error {
	starts, err := a.log.starts()
	if err != nil {
		return err
	}
	segments := make([]segment, len(starts))
	last := &segments[len(starts)-1]
	for i, start := range starts[:len(starts)-1] {
		segments[i].start = start
		if info, err := os.Stat(a.log.segment(start)); err == nil {
			segments[i].size = info.Size()
		}
	}
	last.start = starts[len(starts)-1]
	a.end = last.start

	file, err := os.OpenFile(a.log.segment(last.start), os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		a.segments = segments
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	last.size, err = scan(file, 0, func(c Chunk) bool {
		a.end = max(a.end, c.End())
		return true
	})
	if err != nil {
		return err
	}
	// What looks like a torn record may be a write in progress by another appender, which has taken the
	// log over. Asking admit first lets the owner of the folder forbid the truncation.
	if a.admit != nil {
		if err := a.admit(0); err != nil {
			return err
		}
	}
	if err := file.Truncate(last.size); err != nil {
		return err
	}
	a.segments = segments
	return nil
}

// write stores as much of c as one record can take.
func (a *Appender) write(c Chunk) error {
	segmentSize := a.limit / segmentsPerLog
	if a.last().size+headerSize >= segmentSize {
		if err := a.Close(); err != nil {
			return err
		}
		a.segments = append(a.segments, segment{start: a.end})
	}
	c.Data = c.Data[:min(int64(len(c.Data)), MaxChunk, segmentSize-a.last().size-headerSize)]
	size := headerSize + int64(len(c.Data))
	if err := a.checkRoom(size); err != nil {
		return err
	}
	if err := a.makeRoom(size); err != nil {
		return err
	}
	if err := a.open(); errors.Is(err, fs.ErrNotExist) && a.last().size > 0 {
		a.segments = []segment{{}, {start: a.end}} // the log has been removed, and goes on after a gap
		return nil
	} else if err != nil {
		return err
	}
	buf := buffers.Get().(*[maxRecord]byte)
	defer buffers.Put(buf)
	n, err := a.file.WriteAt(encode(buf, c), a.last().size)
	if err != nil {
		return errors.Join(err, a.file.Truncate(a.last().size))
	}
	a.last().size += int64(n)
	a.end = c.End()
	return nil
}

func (a *Appender) last() *segment { return &a.segments[len(a.segments)-1] }

// checkRoom returns an error unless the log may grow by so many bytes.
func (a *Appender) checkRoom(bytes int64) error {
	if a.credit < bytes {
		a.credit = 0
		if err := CheckReserve(filepath.Dir(string(a.log))); err != nil {
			return err
		}
		a.credit = checkEvery
	}
	a.credit -= bytes
	if a.admit == nil {
		return nil
	}
	if a.last().size == 0 {
		bytes += blockSize
	}
	return a.admit(bytes)
}

// makeRoom drops segments from the middle until the log can grow by so many bytes.
func (a *Appender) makeRoom(bytes int64) error {
	const middle = segmentsPerLog / 2
	for _, s := range a.segments {
		bytes += s.size
	}
	for bytes > a.limit && middle < len(a.segments)-1 {
		if err := os.RemoveAll(a.log.segment(a.segments[middle].start)); err != nil {
			return err
		}
		bytes -= a.segments[middle].size
		a.segments = slices.Delete(a.segments, middle, middle+1)
	}
	return nil
}

func (a *Appender) open() (err error) {
	if a.file != nil {
		return nil
	}
	path := a.log.segment(a.last().start)
	if a.last().size > 0 {
		a.file, err = os.OpenFile(path, os.O_WRONLY, 0)
		return err
	}
	a.file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if errors.Is(err, fs.ErrNotExist) {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		a.file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	}
	return err
}
