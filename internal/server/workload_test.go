package server

import (
	"fmt"
	"log/slog"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/server/metrics"
	"github.com/allot/allot/internal/server/store"
)

func TestWaitingWorkIsBounded(t *testing.T) {
	f := newSecureFixture(t, "job_memory_limit: 2Mi\njob_memory_budget: 4Mi\n")
	large := tasks(1)
	large.Environ = []string{"A=" + strings.Repeat("x", 900<<10)}
	submit := func(user string, spec *allotv1.JobSpec) error {
		return expect.ErrorOf(f.holding(f.token(userToken, user)).SubmitJob(f.ctx, &allotv1.SubmitJobRequest{Spec: spec}))
	}
	for _, user := range []string{"u1", "u1", "u2"} {
		expect.OK(t, submit(user, large))
	}
	f.restart()
	refused(t, submit("u1", large), connect.CodeResourceExhausted, "jobs of u1 take 1.8 MiB")
	refused(t, submit("u2", large), connect.CodeResourceExhausted, "job_memory_budget")
	refused(t, expect.ErrorOf(f.RehearseJob(f.ctx, &allotv1.RehearseJobRequest{Spec: large})), connect.CodeResourceExhausted, "job_memory_budget")
	refused(t, submit("u3", specOf(`{"stages": [{"command": ["x"], "lines": [`+strings.Repeat(`"abcdefgh",`, 100_000)+`"a"]}]}`)), connect.CodeResourceExhausted, "split it")
	expect.OK(t, submit("u3", tasks(10_000_000)))

	expect.Value(f.CancelJob(f.ctx, &allotv1.CancelJobRequest{Job: 1}))
	expect.OK(t, submit("u2", large))
	refused(t, expect.ErrorOf(f.RetryJob(f.ctx, &allotv1.RetryJobRequest{Job: 1})), connect.CodeResourceExhausted, "job_memory_budget")
	expect.Value(f.CancelJob(f.ctx, &allotv1.CancelJobRequest{Job: 3}))
	expect.Value(f.RetryJob(f.ctx, &allotv1.RetryJobRequest{Job: 1}))
	refused(t, submit("u1", large), connect.CodeResourceExhausted, "job_memory_limit")
}

func TestTheEndOfTheBudgetIsForThoseWhoHoldLittle(t *testing.T) {
	w := newWorkload(nil, &config.Server{JobMemoryLimit: 1 << 20, JobMemoryBudget: 1 << 20})
	w.set(1, charge{user: "u1", bytes: 7 << 17})
	refused(t, w.check(charge{user: "u1", bytes: 1}), connect.CodeResourceExhausted, "job_memory_budget")
	expect.OK(t, w.check(charge{user: "u2", bytes: 4 << 10}))
	w.set(2, charge{user: "u3", bytes: 1 << 17})
	refused(t, w.check(charge{user: "u2", bytes: 1}), connect.CodeResourceExhausted, "job_memory_budget")
}

func TestFailedTasksCannotOutgrowTheLimit(t *testing.T) {
	const room = 8 // for the records of so many tasks
	f := newFixture(t, func(o *Options) {
		spec := validSpec(tasks(1000))
		o.Settings.JobMemoryLimit = chargeFor("", spec).bytes + room*taskCost + taskCost/2
		o.Settings.JobMemoryBudget = 64 << 10
	})
	w, id := f.join("n", offer(1, "l")), f.submit(tasks(1000))
	for range room + 1 {
		w.report(exited(w.order().Attempt, 1))
	}
	w.report(stopped(w.order().Attempt))
	ended := f.job(id)
	expect.Equal(t, "its state", ended.State, allotv1.State_STATE_CANCELLED)
	expect.Equal(t, "its failed tasks", ended.Counts.Failed, room+1)
	expect.Equal(t, "its note names the limit", strings.Contains(ended.Note, "job_memory_limit"), true)
	f.submit(tasks(1000))
}

func heap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// This test and the next are not parallel, since they read the heap.
func TestAUsersJobsShareTheirEnvironment(t *testing.T) {
	const jobs, size = 200, 50_000
	db := expect.Value(store.Open(t.Context(), filepath.Join(t.TempDir(), "db"), slog.New(slog.DiscardHandler)))
	defer db.Close()
	st := expect.Value(db.Lead(t.Context()))
	start := func() *loop {
		return expect.Value(newLoop(st, new(config.DefaultServer()), slog.New(slog.DiscardHandler), metrics.New()))
	}
	environ := func(n int) []string { return []string{fmt.Sprint("SEED=", n/2), "LARGE=" + strings.Repeat("x", size)} }
	l, before := start(), heap()
	for n := range jobs {
		spec := validSpec(&allotv1.JobSpec{Environ: environ(n), Stages: []*allotv1.StageSpec{{Command: []string{"x"}}}})
		expect.Value(l.submit(sched.Submission{Owner: queue.User{Name: "u"}, Spec: spec}, chargeFor("u", spec)))
	}
	expect.OK(t, l.step(nil))
	restarted := start()
	if taken := heap() - before; taken > jobs*size/2 {
		t.Errorf("the jobs take %d bytes in two loops", taken)
	}
	for _, l := range []*loop{l, restarted} {
		for n, j := range l.core.Snapshot().Jobs {
			expect.Equal(t, "environment", environ(n), j.Spec.Environ)
		}
	}
	expect.OK(t, st.Resign())
}

func TestAChargeCoversWhatAJobTakesOfTheHeap(t *testing.T) {
	if testing.Short() {
		t.Skip("short runs are those under the race detector, whose allocations are larger")
	}
	many := func(n int, format string) (texts []string) {
		for i := range n {
			texts = append(texts, fmt.Sprintf(format, i))
		}
		return texts
	}
	own := func(n int) *allotv1.Resources { return &allotv1.Resources{MemoryMib: int64(n + 1)} }
	for name, c := range map[string]struct {
		jobs  int
		stage func(n int) *allotv1.StageSpec
	}{
		"shapes": {1000, func(n int) *allotv1.StageSpec { return &allotv1.StageSpec{Resources: own(n)} }},
		"labels": {500, func(n int) *allotv1.StageSpec {
			return &allotv1.StageSpec{Require: map[string]string{"k": fmt.Sprint(n)}}
		}},
		"lines":  {5, func(int) *allotv1.StageSpec { return &allotv1.StageSpec{Lines: slices.Repeat([]string{"ab"}, 20_000)} }},
		"ranges": {10, func(int) *allotv1.StageSpec { return &allotv1.StageSpec{Array: strings.Join(many(5000, "%d0"), ",")} }},
		"gangs": {20, func(n int) *allotv1.StageSpec {
			return &allotv1.StageSpec{Gang: true, Tasks: 10_000, Resources: own(n)}
		}},
	} {
		db := expect.Value(store.Open(t.Context(), filepath.Join(t.TempDir(), "db"), slog.New(slog.DiscardHandler)))
		st := expect.Value(db.Lead(t.Context()))
		l := expect.Value(newLoop(st, new(config.DefaultServer()), slog.New(slog.DiscardHandler), metrics.New()))
		before := heap()
		for n := range c.jobs {
			stage, decoded := c.stage(n), new(allotv1.JobSpec)
			stage.Command = []string{"x"}
			expect.OK(t, proto.Unmarshal(expect.Value(proto.Marshal(&allotv1.JobSpec{Stages: []*allotv1.StageSpec{stage}})), decoded))
			spec := validSpec(decoded)
			expect.Value(l.submit(sched.Submission{Owner: queue.User{Name: "u"}, Spec: spec}, chargeFor("u", spec)))
		}
		expect.OK(t, l.step(nil))
		if taken := heap() - before; taken > l.workload.total*5/4 {
			t.Errorf("%s: %d bytes a job are charged as %d", name, taken/int64(c.jobs), l.workload.total/int64(c.jobs))
		}
		expect.OK(t, st.Resign())
		expect.OK(t, db.Close())
	}
}

// validSpec reads a spec as the handler of a submission does.
func validSpec(message *allotv1.JobSpec) *job.Spec {
	spec := expect.Value(convert.SpecFromAPI(message))
	return expect.Value(spec, spec.Validate())
}
