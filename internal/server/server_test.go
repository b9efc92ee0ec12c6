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
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/protocol/wire"
)

func TestOneServerAHome(t *testing.T) {
	f := newFixture(t)
	if _, err := Open(f.ctx, f.options); !errors.Is(err, ErrRunning) {
		t.Errorf("a second server got %v", err)
	}
	expect.Equal(t, "pid", expect.Value(f.GetServer(f.ctx, &allotv1.GetServerRequest{})).Pid, int32(os.Getpid()))
}

func TestAChangeThatIsNotStoredIsNeverSpokenOf(t *testing.T) {
	f := newFixture(t)
	w := f.join("n", offer(1, "l"))
	id := f.submit(tasks(2))
	attempt := w.order().Attempt
	alter := func(statement string) {
		db := expect.Value(sql.Open("sqlite", f.options.Home.Database()+"?_pragma=busy_timeout(60000)"))
		expect.Value(db.ExecContext(f.ctx, statement))
		expect.OK(t, db.Close())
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
			refused(t, expect.ErrorOf(f.SubmitJob(f.ctx, &allotv1.SubmitJobRequest{Spec: tasks(1)})), connect.CodeUnavailable, "no room")
		},
	} {
		alter("CREATE TRIGGER fault BEFORE UPDATE ON store BEGIN SELECT RAISE(FAIL, 'no room'); END")
		change()
		refused(t, expect.ErrorOf(f.ListNodes(f.ctx, &allotv1.ListNodesRequest{})), connect.CodeUnavailable, "no room")
		alter("DROP TRIGGER fault")
		f.eventually("the server recovers", func() bool { return expect.ErrorOf(f.ListNodes(f.ctx, &allotv1.ListNodesRequest{})) == nil })
		expect.Equal(t, "counts", f.job(id).Counts, &allotv1.Counts{Waiting: 1, Running: 1})
	}
	expect.Equal(t, "the next id", f.submit(tasks(1)), id+1)
}

func TestShutdown(t *testing.T) {
	f := newFixture(t)
	w := f.join("n", offer(1, "l"))
	running, waiting := f.submit(tasks(2)), f.submit(tasks(1))
	attempt := w.order().Attempt
	v := f.follow(running)
	v.until(func() bool { return v.last == attempt })
	refused(t, expect.ErrorOf(f.Shutdown(f.ctx, &allotv1.ShutdownRequest{})), connect.CodeFailedPrecondition, "1 task is still running")

	replied := make(chan error)
	go func() { replied <- expect.ErrorOf(f.Shutdown(f.ctx, &allotv1.ShutdownRequest{Force: true})) }()
	if stop := w.order(); stop.Attempt != attempt || stop.Launch != nil || stop.Grace.AsDuration() != 0 {
		t.Errorf("got %v", stop)
	}
	refused(t, expect.ErrorOf(f.SubmitJob(f.ctx, &allotv1.SubmitJobRequest{Spec: tasks(1)})), connect.CodeUnavailable, "shutting down")
	w.report(stopped(attempt))
	expect.OK(t, <-replied)
	expect.Equal(t, "the watcher's last word", v.toEnd().job.State, allotv1.State_STATE_CANCELLED)
	refused(t, w.end(), connect.CodeUnavailable, "shutting down")
	expect.Equal(t, "further orders", len(w.orders), 0)
	expect.OK(t, f.wait())
	if _, err := os.Stat(f.options.Home.Socket()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the socket is left: %v", err)
	}

	f.start()
	expect.Equal(t, "the job that waited", f.job(waiting).State, allotv1.State_STATE_WAITING)
	expect.Value(f.Shutdown(f.ctx, &allotv1.ShutdownRequest{}))
	expect.OK(t, f.wait())
}

func TestAForcedShutdownReachesANodeThatWasAwayLater(t *testing.T) {
	f := newFixture(t)
	id := f.submit(tasks(1))
	attempt := f.join("n", offer(1, "l")).order().Attempt
	f.restart()
	expect.Value(f.Shutdown(f.ctx, &allotv1.ShutdownRequest{Force: true}))
	expect.OK(t, f.wait())

	f.start()
	w := f.join("n", offer(1, "l", attempt))
	expect.Equal(t, "launch", w.order().Launch, nil)
	w.report(stopped(attempt))
	expect.Equal(t, "state", f.job(id).State, allotv1.State_STATE_CANCELLED)
}

func TestReload(t *testing.T) {
	path := filepath.Join(t.TempDir(), "server.yaml")
	f := newFixture(t, func(o *Options) { o.Reload = func() (config.Server, error) { return config.LoadServer(path) } })
	reload := func(text string) error {
		expect.OK(t, os.WriteFile(path, []byte(text), 0o600))
		return expect.ErrorOf(f.Reload(f.ctx, &allotv1.ReloadRequest{}))
	}
	leaves := func() (paths []string) {
		for _, q := range expect.Value(f.ListQueues(f.ctx, &allotv1.ListQueuesRequest{})).Queues {
			if q.Leaf && !q.Draining {
				paths = append(paths, q.Path)
			}
		}
		return paths
	}
	submitTo := func(queue string) error {
		spec := tasks(1)
		spec.Queue = queue
		return expect.ErrorOf(f.SubmitJob(f.ctx, &allotv1.SubmitJobRequest{Spec: spec}))
	}
	w := f.join("n", offer(1, "l"))
	id := f.submit(tasks(1))
	attempt := w.order().Attempt

	me := expect.Value(f.GetServer(f.ctx, &allotv1.GetServerRequest{})).User
	expect.OK(t, reload(`{groups: {in: ["`+me+`"], out: [x]}, queues: [{name: a, capacity: 1w, submitters: ["@in"]}, {name: b, capacity: 1w, submitters: ["@out"]}]}`))
	expect.Equal(t, "leaves", leaves(), []string{"root.a", "root.b"})
	expect.OK(t, submitTo("a"))
	refused(t, submitTo("b"), connect.CodePermissionDenied, "root.b")

	refused(t, reload("lease: 1m\nplacement: nonsense"), connect.CodeFailedPrecondition, "server.yaml:2")
	expect.Equal(t, "leaves after a bad file", leaves(), []string{"root.a", "root.b"})
	w.settle()

	expect.OK(t, os.WriteFile(path, []byte("log_dir: elsewhere"), 0o600))
	expect.Equal(t, "warnings", expect.Value(f.Reload(f.ctx, &allotv1.ReloadRequest{})).Warnings, []string{"log_dir changes only when the server starts again"})

	expect.OK(t, os.WriteFile(path, []byte("lease: 1h"), 0o600))
	f.server.Reload()
	refused(t, w.end(), connect.CodeUnavailable, "settings have changed")
	w = f.join("n", offer(1, "l", attempt))
	expect.Equal(t, "lease", w.welcome.Lease.AsDuration(), time.Hour)
	w.report(exited(attempt, 0))
	expect.Equal(t, "state", f.job(id).State, allotv1.State_STATE_SUCCEEDED)
}

func TestReloadWithoutAFile(t *testing.T) {
	f := newFixture(t)
	refused(t, expect.ErrorOf(f.Reload(f.ctx, &allotv1.ReloadRequest{})), connect.CodeFailedPrecondition, "without a server file")
}
