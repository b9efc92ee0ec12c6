package blob

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/allot/allot/internal/expect"
	"github.com/allot/allot/internal/job"
)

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
		total, err := f.Trim(t.Context(), c.blocks*blockSize, func(id job.AttemptID) bool { return id == 1 })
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
		if total, err := f.Trim(t.Context(), 1<<30, func(job.AttemptID) bool { return true }); err != nil || total < int64(size) || total > admitted {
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
