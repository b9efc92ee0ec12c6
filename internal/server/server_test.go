package server

import (
	"database/sql"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/wire"
)

func TestOneServerAHome(t *testing.T) {
	f := newFixture(t)
	if _, err := Open(f.ctx, f.options); !errors.Is(err, ErrRunning) {
		t.Errorf("a second server got %v", err)
	}
	same(t, "pid", int32(os.Getpid()), must(f.GetServer(f.ctx, &allotv1.GetServerRequest{})).Pid)
}

func TestAChangeThatIsNotStoredIsNeverSpokenOf(t *testing.T) {
	f := newFixture(t)
	w := f.join("n", offer(1, "l"))
	id := f.submit(tasks(2))
	attempt := w.order().Attempt
	alter := func(statement string) {
		db := must(sql.Open("sqlite", f.options.Home.Database()+"?_pragma=busy_timeout(60000)"))
		must(db.ExecContext(f.ctx, statement))
		check(t, db.Close())
	}
	for _, change := range []func(){
		func() {
			w.send(&wire.WorkerMessage{Results: []*wire.Result{exited(attempt, 0)}})
			refused(t, w.end(), connect.CodeUnavailable, "no room")
			if len(w.acknowledged)+len(w.orders) > 0 {
				t.Errorf("the worker was told %v and %v", w.acknowledged, w.orders)
			}
		},
		func() {
			refused(t, errorOf(f.SubmitJob(f.ctx, &allotv1.SubmitJobRequest{Spec: tasks(1)})), connect.CodeUnavailable, "no room")
		},
	} {
		alter("CREATE TRIGGER fault BEFORE UPDATE ON store BEGIN SELECT RAISE(FAIL, 'no room'); END")
		change()
		refused(t, errorOf(f.ListNodes(f.ctx, &allotv1.ListNodesRequest{})), connect.CodeUnavailable, "no room")
		alter("DROP TRIGGER fault")
		f.eventually("the server recovers", func() bool { return errorOf(f.ListNodes(f.ctx, &allotv1.ListNodesRequest{})) == nil })
		same(t, "counts", &allotv1.Counts{Waiting: 1, Running: 1}, f.job(id).Counts)
	}
	same(t, "the next id", id+1, f.submit(tasks(1)))
}

func TestShutdown(t *testing.T) {
	f := newFixture(t)
	w := f.join("n", offer(1, "l"))
	running, waiting := f.submit(tasks(2)), f.submit(tasks(1))
	attempt := w.order().Attempt
	v := f.follow(running)
	v.until(func() bool { return v.last == attempt })
	refused(t, errorOf(f.Shutdown(f.ctx, &allotv1.ShutdownRequest{})), connect.CodeFailedPrecondition, "1 task is still running")

	replied := make(chan error)
	go func() { replied <- errorOf(f.Shutdown(f.ctx, &allotv1.ShutdownRequest{Force: true})) }()
	if stop := w.order(); stop.Attempt != attempt || stop.Launch != nil || stop.Grace.AsDuration() != 0 {
		t.Errorf("got %v", stop)
	}
	refused(t, errorOf(f.SubmitJob(f.ctx, &allotv1.SubmitJobRequest{Spec: tasks(1)})), connect.CodeUnavailable, "shutting down")
	w.report(stopped(attempt))
	check(t, <-replied)
	same(t, "the watcher's last word", allotv1.State_STATE_CANCELLED, v.toEnd().job.State)
	refused(t, w.end(), connect.CodeUnavailable, "shutting down")
	same(t, "further orders", 0, len(w.orders))
	check(t, f.wait())
	if _, err := os.Stat(f.options.Home.Socket()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the socket is left: %v", err)
	}

	f.start()
	same(t, "the job that waited", allotv1.State_STATE_WAITING, f.job(waiting).State)
	must(f.Shutdown(f.ctx, &allotv1.ShutdownRequest{}))
	check(t, f.wait())
}

func TestAForcedShutdownReachesANodeThatWasAwayLater(t *testing.T) {
	f := newFixture(t)
	id := f.submit(tasks(1))
	attempt := f.join("n", offer(1, "l")).order().Attempt
	f.restart()
	must(f.Shutdown(f.ctx, &allotv1.ShutdownRequest{Force: true}))
	check(t, f.wait())

	f.start()
	w := f.join("n", offer(1, "l", attempt))
	same(t, "launch", nil, w.order().Launch)
	w.report(stopped(attempt))
	same(t, "state", allotv1.State_STATE_CANCELLED, f.job(id).State)
}

func TestReload(t *testing.T) {
	path := filepath.Join(t.TempDir(), "server.yaml")
	f := newFixture(t, func(o *Options) { o.Reload = func() (config.Server, error) { return config.LoadServer(path) } })
	reload := func(text string) error {
		check(t, os.WriteFile(path, []byte(text), 0o600))
		return errorOf(f.Reload(f.ctx, &allotv1.ReloadRequest{}))
	}
	leaves := func() (paths []string) {
		for _, q := range must(f.ListQueues(f.ctx, &allotv1.ListQueuesRequest{})).Queues {
			if q.Leaf && !q.Draining {
				paths = append(paths, q.Path)
			}
		}
		return paths
	}
	submitTo := func(queue string) error {
		spec := tasks(1)
		spec.Queue = queue
		return errorOf(f.SubmitJob(f.ctx, &allotv1.SubmitJobRequest{Spec: spec}))
	}
	w := f.join("n", offer(1, "l"))
	id := f.submit(tasks(1))
	attempt := w.order().Attempt

	me := must(f.GetServer(f.ctx, &allotv1.GetServerRequest{})).User
	check(t, reload(`{groups: {in: ["`+me+`"], out: [x]}, queues: [{name: a, capacity: 1w, submitters: ["@in"]}, {name: b, capacity: 1w, submitters: ["@out"]}]}`))
	same(t, "leaves", []string{"root.a", "root.b"}, leaves())
	check(t, submitTo("a"))
	refused(t, submitTo("b"), connect.CodePermissionDenied, "root.b")

	refused(t, reload("lease: 1m\nplacement: nonsense"), connect.CodeFailedPrecondition, "server.yaml:2")
	same(t, "leaves after a bad file", []string{"root.a", "root.b"}, leaves())
	w.settle()

	check(t, os.WriteFile(path, []byte("log_dir: elsewhere"), 0o600))
	same(t, "warnings", []string{"log_dir changes only when the server starts again"}, must(f.Reload(f.ctx, &allotv1.ReloadRequest{})).Warnings)

	check(t, os.WriteFile(path, []byte("lease: 1h"), 0o600))
	f.server.Reload()
	refused(t, w.end(), connect.CodeUnavailable, "settings have changed")
	w = f.join("n", offer(1, "l", attempt))
	same(t, "lease", time.Hour, w.welcome.Lease.AsDuration())
	w.report(exited(attempt, 0))
	same(t, "state", allotv1.State_STATE_SUCCEEDED, f.job(id).State)
}

func TestReloadWithoutAFile(t *testing.T) {
	f := newFixture(t)
	refused(t, errorOf(f.Reload(f.ctx, &allotv1.ReloadRequest{})), connect.CodeFailedPrecondition, "without a server file")
}
