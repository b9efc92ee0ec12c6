package store

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
)

func TestARestoredCopyGivesNoIDOutAgain(t *testing.T) {
	path, counter := newPath(t), filepath.Join(t.TempDir(), "last-job")
	reopen(t, path, func(s *Store) {
		expect.OK(t, s.TrackLastJob(counter))
		expect.OK(t, s.Save(readyOf(filled(1))))
	})
	copied := expect.Value(os.ReadFile(path))
	var lost job.AttemptID
	reopen(t, path, func(s *Store) {
		expect.OK(t, s.TrackLastJob(counter))
		stored := expect.Value(s.Load())
		same(t, "the last job after a mere restart", 7, stored.LastJob)
		same(t, "the nodes after a mere restart", filled(1).Nodes, stored.Nodes)
		lost = stored.LastAttempt + 1
		ready := submission(8, "u", "", job.Running)
		ready.Attempts = []attempt{{Job: 8, ID: lost}}
		expect.OK(t, s.Save(ready))
	})

	expect.OK(t, os.WriteFile(path, copied, 0o600))
	s := newStore(t, path)
	expect.OK(t, s.TrackLastJob(counter))
	stored := expect.Value(s.Load())
	same(t, "the last job", 8, stored.LastJob)
	same(t, "the incarnation", "", stored.Nodes[0].Incarnation)
	if stored.LastAttempt < lost {
		t.Errorf("attempts go on from %d, and %d was given out", stored.LastAttempt, lost)
	}
	if _, err := s.Job(8); err == nil || !strings.Contains(err.Error(), "restore or a failover") {
		t.Errorf("the lost job: %v", err)
	}

	other := newStore(t, newPath(t))
	expect.OK(t, other.TrackLastJob(counter))
	same(t, "the last job of another store", 0, expect.Value(other.Load()).LastJob)
}

func TestTermsLeapApartWhenTheClockIsBehind(t *testing.T) {
	now := time.Now()
	stored := job.AttemptID(now.Add(time.Hour).UnixMicro())
	bases := map[job.AttemptID]bool{}
	for range 3 {
		base := attemptBase(stored, now)
		same(t, "beyond the stored id", true, base > stored)
		bases[base] = true
	}
	same(t, "they differ", true, len(bases) > 1)
}
