package api

import (
	"bytes"
	"errors"
	"io"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/files/tasklog"
)

// announce emits an attempt's start. If only its last lines are wanted, it moves on to them, and says so
// in the same response, so that a stream which is resumed never goes back before them.
func (w *watch) announce(a *openAttempt) error {
	started := &allotv1.WatchEvent{Event: &allotv1.WatchEvent_Started{Started: attemptToAPI(w.spec, &a.AttemptRecord)}}
	if w.request.Tail == nil || a.ID > w.present {
		return w.emit(0, started)
	}
	offset, err := startOfTail(func(from int64) *tasklog.Reader { return w.logs.Reader(a.ID, from, a.extent) }, a.extent().Printed, int(*w.request.Tail))
	if err != nil {
		return readError(a.Index, err)
	}
	a.log = w.logs.Reader(a.ID, offset, a.extent)
	w.events = append(w.events, started)
	return w.emit(eventBytes, &allotv1.WatchEvent{Event: &allotv1.WatchEvent_Output{Output: &allotv1.Output{Attempt: int64(a.ID), Offset: offset, Skipped: true}}})
}

// startOfTail returns the offset at which the last lines of a log begin. printed is the log's length, or
// zero if that is not known. It reads back from the end in growing steps, so its cost follows the
// length of those lines, and not of the log.
func startOfTail(open func(from int64) *tasklog.Reader, printed int64, lines int) (int64, error) {
	if lines <= 0 && printed > 0 {
		return printed, nil
	}
	for back := int64(turnBytes); ; back *= 4 {
		from, count := max(printed-back, 0), 0
		end, err := eachLineStart(open(from), printed, func(int64) { count++ })
		switch {
		case err != nil || lines <= 0:
			return end, err
		case count < lines && from == 0:
			return 0, nil
		case count < lines:
			continue
		}
		start := from
		_, err = eachLineStart(open(from), end, func(offset int64) {
			if count == lines {
				start = offset
			}
			count--
		})
		return start, err
	}
}

// eachLineStart calls use with the offset of each byte that follows a newline. It reads up to limit, unless
// that is zero, and returns where it stopped.
func eachLineStart(log *tasklog.Reader, limit int64, use func(offset int64)) (end int64, _ error) {
	defer log.Close()
	for afterNewline := false; limit == 0 || log.Offset() < limit; {
		chunk, err := log.Next()
		if errors.Is(err, io.EOF) {
			return log.Offset(), nil
		} else if err != nil {
			return 0, err
		}
		offset := chunk.Offset
		for line := range bytes.Lines(chunk.Data) {
			if afterNewline && (limit == 0 || offset < limit) {
				use(offset)
			}
			offset, afterNewline = offset+int64(len(line)), line[len(line)-1] == '\n'
		}
	}
	return limit, nil
}
