package results

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

func TestOnlyALargeTableIsSharedAndOnlyWhileItHolds(t *testing.T) {
	rates := countTo(minCachedRows)
	small, running, ended := newSweep(t, job.Running, 0, "1").table(), newSweep(t, job.Running, 0, rates...).table(), newSweep(t, job.Failed, 0, rates...).table()
	synctest.Test(t, func(t *testing.T) {
		var cache Cache
		var earlier Lineage
		reads := func(record state.JobRecord, table *Table, stages ...string) (read bool) {
			arranged := expect.Value(cache.Get(append(Lineage{{JobRecord: record}}, earlier...), stages, Arrangement{Sort: []string{"-lr"}}, func() (*Table, error) {
				read = true
				time.Sleep(100 * time.Millisecond)
				return table, nil
			}))
			expect.Equal(t, "rows", arranged.Len(), table.Len())
			return read
		}
		runs, fails := state.JobRecord{ID: 1, State: job.Running}, state.JobRecord{ID: 1, State: job.Failed, Ended: began}
		expect.Equal(t, "a small one", []bool{reads(runs, small), reads(runs, small)}, []bool{true, true})
		expect.Equal(t, "a large one", []bool{reads(runs, running), reads(runs, running), reads(runs, running, "fit")}, []bool{true, false, true})
		time.Sleep(2 * time.Second)
		expect.Equal(t, "later", reads(runs, running), true)
		expect.Equal(t, "as the job ends", reads(fails, ended), true)
		time.Sleep(time.Minute)
		expect.Equal(t, "long after", reads(fails, ended), false)
		fails.Ended = began.Add(time.Hour)
		expect.Equal(t, "after a retry", reads(fails, ended), true)
		expect.Equal(t, "another job", reads(state.JobRecord{ID: 2, State: job.Failed, Ended: fails.Ended}, ended), true)
		rerun := state.JobRecord{ID: 2, State: job.Failed, Ended: fails.Ended}
		earlier = Lineage{{JobRecord: fails}}
		expect.Equal(t, "with the job that it completes", []bool{reads(rerun, ended), reads(rerun, ended)}, []bool{true, false})
		earlier = nil
		expect.Equal(t, "for one who may not read that", reads(rerun, ended), false)
		expect.Equal(t, "tables kept", len(cache.entries), maxCached)
	})
}
