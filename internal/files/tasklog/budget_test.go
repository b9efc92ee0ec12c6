package tasklog

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
)

func owned(owners map[job.AttemptID]Owner) func([]job.AttemptID) (map[job.AttemptID]Owner, error) {
	return func([]job.AttemptID) (map[job.AttemptID]Owner, error) { return owners, nil }
}

func TestTrimTakesFromWhoeverHoldsMost(t *testing.T) {
	f := Folder{Path: t.TempDir()}
	for id := range job.AttemptID(6) { // the first is the oldest, and the last has no owner
		a := f.Appender(id + 1)
		expect.OK(t, errors.Join(a.Append(pattern(0, 10*blockSize-headerSize, false)), a.Close()))
		expect.OK(t, os.Chtimes(string(f.log(id+1)), time.Time{}, time.Unix(int64(id+1), 0)))
	}
	owners := owned(map[job.AttemptID]Owner{
		1: {User: "quiet", Phase: JobEnded},
		2: {User: "noisy", Phase: AttemptRunning}, 3: {User: "noisy", Phase: AttemptRunning}, 4: {User: "noisy", Phase: AttemptEnded}, 5: {User: "noisy", Phase: JobEnded},
	})
	for _, c := range []struct {
		blocks int64
		want   []job.AttemptID
	}{
		{59, []job.AttemptID{1, 2, 3, 4, 5}},
		{49, []job.AttemptID{1, 2, 3, 4}},
		{39, []job.AttemptID{1, 2, 3}},
		{29, []job.AttemptID{1, 3}},
	} {
		expect.Value(f.Trim(t.Context(), c.blocks*blockSize, owners))
		expect.Equal(t, "the logs that are left", f.List(), c.want)
	}
}

func TestASpoolLosesUnsentOutputLastAndFromWhoeverHoldsMost(t *testing.T) {
	const perSegment = blockSize - headerSize
	f := Folder{Path: t.TempDir(), Limit: segmentsPerLog * blockSize}
	logs := []Spooled{{1, "sent", 6 * perSegment}, {2, "noisy", 0}, {3, "quiet", 0}}
	for i, segments := range []int{6, 8, 3} {
		a := f.Appender(logs[i].ID)
		expect.OK(t, errors.Join(a.Append(pattern(0, segments*perSegment, false)), a.Close()))
	}
	for _, c := range []struct {
		blocks int64
		want   []int64
	}{
		{17, []int64{6, 8, 3}},
		{16, []int64{2, 8, 3}},
		{9, []int64{2, 4, 3}},
		{0, []int64{1, 1, 1}},
	} {
		expect.OK(t, f.TrimSpool(c.blocks*blockSize, logs))
		expect.Equal(t, "segments", []int64{f.Size(1) / blockSize, f.Size(2) / blockSize, f.Size(3) / blockSize}, c.want)
	}
	expect.Equal(t, "the logs", f.List(), []job.AttemptID{1, 2, 3})
}

func TestTrimTakesTheOldestEndedLogsFirst(t *testing.T) {
	f := Folder{Path: t.TempDir()}
	for age, id := range []job.AttemptID{2, 4, 3, 1} {
		a := f.Appender(id)
		expect.OK(t, errors.Join(a.Append(pattern(0, 10*blockSize-headerSize, false)), a.Close()))
		expect.OK(t, os.Chtimes(string(f.log(id)), time.Time{}, time.Now().Add(-time.Duration(age)*time.Hour)))
	}
	for _, c := range []struct {
		blocks int64
		want   []job.AttemptID
	}{
		{40, []job.AttemptID{1, 2, 3, 4}},
		{39, []job.AttemptID{1, 2, 4}},
		{21, []job.AttemptID{1}}, // two logs would fit, but leave less than a tenth free
		{9, nil},
	} {
		total, err := f.Trim(t.Context(), c.blocks*blockSize, owned(map[job.AttemptID]Owner{1: {User: "u", Phase: AttemptRunning}, 2: {User: "u"}, 3: {User: "u"}, 4: {User: "u"}}))
		expect.OK(t, err)
		if diff := cmp.Diff(c.want, f.List()); diff != "" || total != int64(len(c.want))*10*blockSize {
			t.Errorf("within %d blocks, %d bytes are left (-want +got):\n%s", c.blocks, total, diff)
		}
	}
}

func TestALogThatIsRemovedGoesOnAfterAGap(t *testing.T) {
	for _, size := range []int{10, 3000} { // within its first segment, and beyond
		var admitted int64
		f := Folder{Path: t.TempDir(), Limit: 16 << 10, Admit: func(bytes int64) error { admitted += bytes; return nil }}
		a := f.Appender(1)
		expect.OK(t, errors.Join(a.Append(pattern(0, size, false)), a.Close()))
		if total, err := f.Trim(t.Context(), 1<<30, owned(nil)); err != nil || total < int64(size) || total > admitted {
			t.Errorf("%d bytes take %d, and %d were admitted; %v", size, total, admitted, err)
		}
		later := pattern(int64(size), 20, false)
		expect.OK(t, errors.Join(f.Remove(1), a.Append(later), a.Close()))
		if diff := cmp.Diff([]Chunk{later}, drain(t, f.Reader(1, 0))); diff != "" {
			t.Errorf("after %d bytes (-want +got):\n%s", size, diff)
		}
	}
}

func TestAWriteThatIsNotAdmittedTouchesNothing(t *testing.T) {
	refusal := errors.New("no")
	f := Folder{Path: t.TempDir(), Admit: func(int64) error { return refusal }}
	if err := f.Appender(1).Append(pattern(0, 10, false)); !errors.Is(err, refusal) || len(f.List()) > 0 {
		t.Errorf("got %v, and logs %v", err, f.List())
	}
}
