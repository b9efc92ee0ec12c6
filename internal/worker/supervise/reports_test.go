package supervise

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/numbers"
)

type reportFile struct {
	*reports
	t *testing.T
}

func newReportFile(t *testing.T) reportFile {
	f, output := reportFile{new(reports), t}, newOutput(tasklog.Folder{Path: t.TempDir()}.Appender(1), nil)
	t.Cleanup(func() { expect.OK(t, output.close()) })
	f.watch(filepath.Join(t.TempDir(), "report.jsonl"), identity{}, output)
	return f
}

// write writes to the file with os.O_APPEND or os.O_TRUNC, and has it read.
func (f reportFile) write(how int, text string) {
	file := expect.Value(os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE|how, 0o600))
	expect.OK(f.t, expect.ErrorOf(file.WriteString(text)))
	expect.OK(f.t, file.Close())
	f.poll()
}

func (f reportFile) want(line, note string) {
	f.t.Helper()
	last := f.all(1).GetLast()
	if got := string(numbers.Line(last.GetValues())); got != line+"\n" || !strings.Contains(last.GetNote(), note) || note == "" && last.GetNote() != "" {
		f.t.Errorf("it has %s with the note %q; want %s and %q", got, last.GetNote(), line, note)
	}
}

func TestALineIsReadOnceItIsWhole(t *testing.T) {
	f := newReportFile(t)
	f.poll()
	if f.all(1) != nil || !f.lastReported().IsZero() {
		t.Error("it has numbers before there is a file")
	}
	f.write(os.O_APPEND, "{\"a\": 1}\n{\"a\": 2")
	f.want(`{"a": 1}`, "")
	at := f.lastReported()
	f.poll()
	if at.IsZero() || !f.lastReported().Equal(at) {
		t.Errorf("it last reported at %v, and without writing again at %v", at, f.lastReported())
	}
	f.write(os.O_APPEND, `5}`)
	f.want(`{"a": 25}`, "")
	f.write(os.O_APPEND, "\n"+`{"a": 3`)
	f.finish()
	f.want(`{"a": 25}`, "line 3 of")
	expect.Equal(t, "the series", f.all(1).History.Series[0].Numbers, []float64{1, 25})
}

func TestAnOverwrittenReportFileIsReadAnew(t *testing.T) {
	f := newReportFile(t)
	for _, line := range []string{`{"a": 1}`, `{"a": 2}`, `{"a": 3000}`, `{"a": 4}`} {
		f.write(os.O_TRUNC, line+"\n")
		f.want(line, "")
	}
}

func TestTooMuchIsSkippedAndTheRestIsRead(t *testing.T) {
	f := newReportFile(t)
	f.write(os.O_APPEND, strings.Repeat("x", numbers.MaxLineBytes+10))
	f.write(os.O_APPEND, "{\"a\": 1}\n{\"b\": 2}\n")
	f.want(`{"b": 2}`, "longer than 64 KiB")

	f = newReportFile(t)
	expect.OK(t, os.WriteFile(f.path, nil, 0o600))
	expect.OK(t, os.Truncate(f.path, 4*maxUnread))
	f.write(os.O_APPEND, "\n{\"c\": 3}\n")
	f.want(`{"c": 3}`, "more than 32 MiB")
}

func TestOnlyARegularReportFileIsRead(t *testing.T) {
	other := filepath.Join(t.TempDir(), "other")
	expect.OK(t, os.WriteFile(other, []byte(`{"a": 1}`), 0o600))
	f := newReportFile(t)
	expect.OK(t, os.Symlink(other, f.path))
	f.finish()
	f.want(`{}`, "it is a link")

	f = newReportFile(t)
	expect.OK(t, unix.Mkfifo(f.path, 0o600))
	f.finish()
	f.want(`{}`, "not a regular file")
}

func TestValuesAreNewsAtOnceAndTheHistoryInTime(t *testing.T) {
	f := newReportFile(t)
	want := func(age time.Duration, values, history bool) {
		t.Helper()
		news := f.news(1, age)
		expect.Equal(t, "values and history at "+age.String(), []bool{news != nil, news.GetHistory() != nil}, []bool{values, history})
	}
	f.write(os.O_APPEND, "{\"a\": 1}\n")
	want(time.Hour, true, true)
	f.write(os.O_APPEND, "{\"a\": 2}\n")
	want(time.Hour+time.Second, true, false)
	want(time.Hour+2*time.Second, false, false)
	want(time.Hour+maxHistoryPause, true, true)
	want(2*time.Hour, false, false)
}

// BenchmarkSilentAttempt counts what the worker's record and the supervisor's report file cost an attempt
// that reports nothing.
func BenchmarkSilentAttempt(b *testing.B) {
	folder := Folder(b.TempDir())
	expect.OK(b, os.Mkdir(folder.supervisors(), 0o700))
	s, a := newSupervisor(folder, 1), new(attempt)
	b.ReportAllocs()
	for b.Loop() {
		expect.OK(b, folder.Record(1, []job.AttemptID{1}))
		a.reports = new(reports)
		s.openReports(a, identity{})
		s.closeReports(a)
		a.reports.all(1)
	}
}
