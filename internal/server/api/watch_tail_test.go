package api

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/model/job"
)

func TestTheTailBeginsWhereTailWouldBegin(t *testing.T) {
	logs := tasklog.Folder{Path: t.TempDir()}
	for i, text := range []string{"", "a", "a\n", "\n\n\n", "a\nb\nc", strings.Repeat("line\n", 30_000), "a\n" + strings.Repeat("x", 300_000) + "\nb\n"} {
		id := job.AttemptID(i + 1)
		log, offset := logs.Appender(id), int64(0)
		for piece := range slices.Chunk([]byte(text), 5000) {
			expect.OK(t, log.Append(tasklog.Chunk{Offset: offset, Data: piece}))
			offset += int64(len(piece))
		}
		expect.OK(t, log.Close())
		all, open := slices.Collect(strings.Lines(text)), func(from int64) *tasklog.Reader { return logs.Reader(id, from) }
		for _, lines := range []int{0, 1, 2, 3, 20_000} {
			want := offset - int64(len(strings.Join(all[max(len(all)-lines, 0):], "")))
			for _, printed := range []int64{offset, 0} {
				expect.Equal(t, fmt.Sprintf("%d lines of %.10q, known to have %d bytes", lines, text, printed), expect.Value(startOfTail(open, printed, lines)), want)
			}
		}
	}
}
