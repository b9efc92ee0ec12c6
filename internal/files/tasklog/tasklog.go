// Package tasklog stores attempts' output, both in a worker's spool and on the server.
//
// An attempt's stdout and stderr form one log, in which every byte has an offset
// for good. That makes repeats harmless, and a loss visible as a jump in offsets.
// A log has one Appender at a time, and any number of Readers in any process.
//
// On disk a log is a run of segments, each a sixteenth of the limit. The first is
// the file SHARD/ID, where SHARD is the id's low byte in hex. Later ones are
// SHARD/ID.more/OFFSET, named for where they begin. A log that outgrows its limit
// keeps its first half, and loses the oldest segment after that. A silent attempt
// has no file. A segment holds records, whose numbers are little-endian:
//
//	CRC-32C of the rest (4 bytes), offset (8), length (4), stream (1), data
//
// A record that is torn or damaged ends its segment.
//
// A server may move ended logs to an [Archive], and reads them through [JobLogs].
package tasklog

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/allot/allot/internal/model/job"
)

// Bounds on the bytes that one log takes on disk.
const (
	DefaultLimit = 256 << 20
	MinLimit     = 4 << 10
)

// MaxChunk is the most data that a Reader returns at once.
const MaxChunk = 64 << 10

const (
	segmentsPerLog = 16
	moreSuffix     = ".more"
)

// Chunk is a run of output from one stream.
type Chunk struct {
	Offset int64
	Stderr bool
	Data   []byte
}

// End is the offset that follows c.
func (c Chunk) End() int64 { return c.Offset + int64(len(c.Data)) }

// from returns the part of c at or after offset.
func (c Chunk) from(offset int64) Chunk {
	if offset > c.Offset {
		c.Data = c.Data[min(offset-c.Offset, int64(len(c.Data))):]
		c.Offset = offset
	}
	return c
}

// CutMark is the line to show where a log lacks so many bytes.
func CutMark(missing int64) string {
	return fmt.Sprintf("\n[allot: %d bytes of output were cut here]\n", missing)
}

// Folder holds logs, by attempt. Its directory is made when the first log is written.
type Folder struct {
	Path string
	// Limit caps the bytes of each log. Zero means DefaultLimit, and a value below MinLimit counts as
	// MinLimit.
	Limit int64
	// Admit, if set, is told how much each write adds to the folder, and may refuse it.
	Admit func(bytes int64) error
}

// Remove deletes a log, if there is one.
func (f Folder) Remove(id job.AttemptID) error {
	log := f.log(id)
	// The last segment goes first, so that a reader finds a log that is too short, and never one with a false gap.
	starts, _ := log.starts()
	for i := len(starts) - 1; i > 0; i-- {
		_ = os.Remove(log.segment(starts[i])) // a failure is repeated below
	}
	return errors.Join(os.RemoveAll(log.more()), os.RemoveAll(string(log)))
}

// List returns the attempts that have a log, in order.
func (f Folder) List() []job.AttemptID {
	paths, _ := fs.Glob(os.DirFS(f.Path), "*/*") // fails only for a bad pattern
	var ids []job.AttemptID
	for _, path := range paths {
		if id, err := strconv.ParseInt(strings.TrimSuffix(filepath.Base(path), moreSuffix), 10, 64); err == nil {
			ids = append(ids, job.AttemptID(id))
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (f Folder) limit() int64 { return max(cmp.Or(f.Limit, DefaultLimit), MinLimit) }

// logPath is the path of a log's first segment.
type logPath string

func (f Folder) log(id job.AttemptID) logPath {
	return logPath(filepath.Join(f.Path, fmt.Sprintf("%02x/%d", byte(id), id)))
}

func (p logPath) more() string { return string(p) + moreSuffix }

// segment returns the path of the segment that begins at start.
func (p logPath) segment(start int64) string {
	if start == 0 {
		return string(p)
	}
	return filepath.Join(p.more(), strconv.FormatInt(start, 10))
}

func (p logPath) open(start int64) (segmentReader, error) { return os.Open(p.segment(start)) }

// starts lists where the segments begin, in order. The first, which need not exist, is at zero.
func (p logPath) starts() ([]int64, error) {
	entries, err := os.ReadDir(p.more())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	starts := []int64{0}
	for _, entry := range entries {
		if start, err := strconv.ParseInt(entry.Name(), 10, 64); err == nil && start > 0 {
			starts = append(starts, start)
		}
	}
	slices.Sort(starts)
	return starts, nil
}
