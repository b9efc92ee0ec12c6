package server

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/pool"
	"github.com/allot/allot/internal/pool/engines"
	"github.com/allot/allot/internal/protocol/auth"
	"github.com/allot/allot/internal/protocol/wire"
)

const onePool = `
pools:
  - {name: p, max_workers: 2, worker: {cpus: 1, memory: 1Gi}, run_as: worker, submitters: ["*"], idle: 1h, slurm: {partition: first, user: nobody}}
`

// fakeEngines stands for all engines. One whose partition is named hung never answers.
type fakeEngines struct {
	*fixture

	path    string
	mu      sync.Mutex
	workers map[string]instance
	hosts   []pool.Host
}

type instance struct {
	pool.Worker
	by     fakeEngine
	status pool.Status
}

// fakeEngine is one engine.
type fakeEngine struct {
	*fakeEngines
	cluster, partition string
}

func newFakeEngines(t *testing.T, file string) *fakeEngines {
	l := &fakeEngines{path: filepath.Join(t.TempDir(), "server.yaml"), workers: map[string]instance{}}
	expect.OK(t, os.WriteFile(l.path, []byte("listen: 127.0.0.1:0\n"+file), 0o600))
	l.fixture = newFixture(t, func(o *Options) {
		o.Reload = func() (config.Server, error) { return config.LoadServer(l.path) }
		o.Settings = expect.Value(o.Reload())
		o.engines = func(settings engines.Settings, host pool.Host) (pool.Engine, error) {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.hosts = append(l.hosts, host)
			return fakeEngine{l, host.Cluster, settings.Slurm.Partition}, nil
		}
	})
	return l
}

func (e fakeEngine) Start(_ context.Context, worker pool.Worker) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.partition == "wrong" {
		return errors.New("invalid partition specified")
	}
	e.workers[worker.Name] = instance{worker, e, pool.Status{Name: worker.Name, Phase: pool.Pending, Reason: "Priority"}}
	return nil
}

func (e fakeEngine) Stop(_ context.Context, name string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.workers[name].by == e {
		delete(e.workers, name)
	}
	return nil
}

func (e fakeEngine) List(ctx context.Context) (statuses []pool.Status, _ error) {
	if e.partition == "hung" {
		<-ctx.Done()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, worker := range e.workers {
		if worker.by == e {
			statuses = append(statuses, worker.status)
		}
	}
	return statuses, ctx.Err()
}

func (e fakeEngine) Lifetime() time.Duration {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.partition == "short" && len(e.workers) > 0 {
		return 10 * time.Minute
	}
	return 0
}

func (fakeEngine) Close() {}

func (l *fakeEngines) change(file string) {
	expect.OK(l.t, os.WriteFile(l.path, []byte("listen: 127.0.0.1:0\n"+file), 0o600))
	expect.Value(l.Reload(l.ctx, &allotv1.ReloadRequest{}))
	l.options.Settings = expect.Value(l.options.Reload()) // for a restart
}

func (l *fakeEngines) started(count int) (workers []instance) {
	l.t.Helper()
	l.eventually("the engine has so many workers", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		workers = slices.Collect(maps.Values(l.workers))
		return len(workers) == count
	})
	return workers
}

func (l *fakeEngines) lastHost() (host pool.Host) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.hosts[len(l.hosts)-1]
}

// kill has the engine end a worker, and see it end.
func (l *fakeEngines) kill(worker instance, shortage state.Shortage) {
	worker.status = pool.Status{Name: worker.Name, Phase: pool.Ended, Dead: true, Shortage: shortage}
	l.mu.Lock()
	l.workers[worker.Name] = worker
	l.mu.Unlock()
	l.lastHost().Changed()
}

// takeBack has the engine lose a worker, which may still run.
func (l *fakeEngines) takeBack(worker instance) {
	expect.OK(l.t, worker.by.Stop(l.ctx, worker.Name))
	l.lastHost().Changed()
}

func (l *fakeEngines) pools() []*allotv1.Pool {
	return expect.Value(allotv1.NewPoolServiceClient(l.http, baseURL).ListPools(l.ctx, &allotv1.ListPoolsRequest{})).Pools
}

func (l *fakeEngines) nodes() []*allotv1.Node {
	return expect.Value(l.ListNodes(l.ctx, &allotv1.ListNodesRequest{})).Nodes
}

func (l *fakeEngines) submitToPool(n int64) int64 {
	spec := tasks(n)
	spec.Stages[0].Partition = "p"
	return l.submit(spec)
}

func poolOffer(attempts ...int64) *wire.Join {
	join := offer(1, "incarnation", attempts...)
	join.MemoryMib = 1 << 10
	return join
}

func (l *fakeEngines) joinWith(token instance, node string, join *wire.Join) (*worker, error) {
	return l.holding(expect.Value(auth.ParseToken(token.Env[auth.TokenVariable]))).tryJoin(&wire.Hello{Protocol: wire.Protocol, Node: node}, join)
}

func TestAPoolWorkersTokenIsForItsNodeAlone(t *testing.T) {
	l := newFakeEngines(t, "lease: 1h"+onePool)
	l.submitToPool(2)
	workers := l.started(2)
	mine, other := workers[0], workers[1]
	if strings.Contains(strings.Join(mine.Args, " "), "allot1_") {
		t.Errorf("the token is in %q", mine.Args)
	}
	refused(t, expect.ErrorOf(l.joinWith(mine, other.Name, poolOffer())), connect.CodePermissionDenied, "good only for node "+mine.Name)
	refused(t, expect.ErrorOf(l.joinWith(mine, "own", poolOffer())), connect.CodePermissionDenied, "good only for node")
	refused(t, expect.ErrorOf(l.joinAs(mine.Name)), connect.CodePermissionDenied, "belongs to pool p")
	expect.Equal(t, "listed tokens", len(expect.Value(l.tokens().ListTokens(l.ctx, &allotv1.ListTokensRequest{})).Tokens), 0)

	l.restart()
	join := poolOffer()
	join.Partition, join.Labels = "", map[string]string{"trusted": "yes"}
	w := expect.Value(l.joinWith(mine, mine.Name, join))
	w.order()
	node := l.nodes()[0]
	expect.Equal(t, "the node", []any{node.Pool, node.Partition, len(node.Labels)}, []any{"p", "p", 0})

	l.kill(mine, "")
	if w.end() == nil || !slices.ContainsFunc(l.started(2), func(w instance) bool { return w.Name == other.Name }) {
		t.Error("the other worker was not kept")
	}
	l.eventually("its attempt is lost", func() bool { return l.attempts(1)[0].Outcome == allotv1.Outcome_OUTCOME_LOST })
	refused(t, expect.ErrorOf(l.joinWith(mine, mine.Name, poolOffer())), connect.CodeUnauthenticated, "")
	l.restart()
	refused(t, expect.ErrorOf(l.joinWith(mine, mine.Name, poolOffer())), connect.CodeUnauthenticated, "")
}

func TestAPoolWorkersTokenServesOneProcess(t *testing.T) {
	l := newFakeEngines(t, onePool)
	l.submitToPool(1)
	mine := l.started(1)[0]
	attempt := expect.Value(l.joinWith(mine, mine.Name, poolOffer())).order().Attempt
	l.restart()
	copied := poolOffer()
	copied.Incarnation = "another process"
	refused(t, expect.ErrorOf(l.joinWith(mine, mine.Name, copied)), connect.CodePermissionDenied, "another process has already joined")
	expect.Value(l.joinWith(mine, mine.Name, poolOffer(attempt)))
	expect.Equal(t, "the outcome", l.attempts(1)[0].Outcome, allotv1.Outcome_OUTCOME_RUNNING)
}

func TestATaskWhoseMemoryKillsItsWorkerFails(t *testing.T) {
	l := newFakeEngines(t, onePool)
	id := l.submitToPool(1)
	mine := l.started(1)[0]
	expect.Value(l.joinWith(mine, mine.Name, poolOffer())).order()
	l.restart()
	l.kill(mine, state.OutOfMemory)
	l.eventually("the job fails", func() bool { return l.job(id).State == allotv1.State_STATE_FAILED })
	if attempts := l.attempts(id); len(attempts) != 1 || !strings.Contains(attempts[0].Note, "ran out of memory") {
		t.Errorf("the attempts are %v", attempts)
	}
	l.started(0)
}

func TestATaskThatKeepsFillingItsWorkersDiskFails(t *testing.T) {
	for name, test := range map[string]struct {
		shortage state.Shortage
		leaves   bool // the worker stops its task, and says so, before the engine says why
		workers  int
	}{
		"killed":            {state.OutOfDisk, false, 1},
		"on a full machine": {state.HostOutOfDisk, false, 3},
		"after SIGTERM":     {state.OutOfDisk, true, 3},
	} {
		t.Run(name, func(t *testing.T) {
			l := newFakeEngines(t, onePool)
			id := l.submitToPool(1)
			var mine instance
			for range test.workers {
				mine = l.startedAfter(mine)
				w := expect.Value(l.joinWith(mine, mine.Name, poolOffer()))
				if attempt := w.order().Attempt; test.leaves {
					w.send(&wire.WorkerMessage{Leaving: true})
					w.report(stopped(attempt))
					w.settle()
				}
				l.kill(mine, test.shortage)
			}
			l.eventually("the job fails", func() bool { return l.job(id).State == allotv1.State_STATE_FAILED })
			if attempts := l.attempts(id); len(attempts) != test.workers || !strings.Contains(fmt.Sprint(attempts), "ran out of disk") {
				t.Errorf("the attempts are %v", attempts)
			}
		})
	}
}

// startedAfter waits for the one worker that replaces another.
func (l *fakeEngines) startedAfter(old instance) (next instance) {
	l.eventually("another worker is borrowed", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		for name, worker := range l.workers {
			if name != old.Name {
				next = worker
			}
		}
		return len(l.workers) == 1 && next.Name != ""
	})
	return next
}

func TestAWorkerThatIsNotWhatItsPoolPromised(t *testing.T) {
	l := newFakeEngines(t, onePool)
	l.submitToPool(1)
	first := l.started(1)[0]
	join := poolOffer()
	join.Users = []string{"nobody"}
	const why = "a worker runs as nobody, and only root can run tasks as their submitters"
	refused(t, expect.ErrorOf(l.joinWith(first, first.Name, join)), connect.CodeFailedPrecondition, why)
	l.eventually("the pool says why", func() bool { return strings.Contains(l.pools()[0].Reason, why) })
}

// loseExclusiveTask has the engine give up a worker whose task must not overlap its replacement.
func (l *fakeEngines) loseExclusiveTask() {
	spec := tasks(1)
	stage := spec.Stages[0]
	stage.Partition, stage.OnDisconnect, stage.Grace = "p", allotv1.OnDisconnect_ON_DISCONNECT_STOP, durationpb.New(0)
	l.submit(spec)
	first := l.started(1)[0]
	w := expect.Value(l.joinWith(first, first.Name, poolOffer()))
	w.order()
	l.takeBack(first)
	_ = w.end()
}

func TestAnExclusiveTaskOutlastsItsPoolWorker(t *testing.T) {
	l := newFakeEngines(t, onePool)
	l.loseExclusiveTask()
	l.restart()
	expect.Equal(t, "the outcome", l.attempts(1)[0].Outcome, allotv1.Outcome_OUTCOME_RUNNING)
}

func TestAnExclusiveTaskIsReplacedAfterTheLease(t *testing.T) {
	l := newFakeEngines(t, "lease: 2s"+onePool)
	l.loseExclusiveTask()
	l.eventually("the node is removed", func() bool { return len(l.nodes()) == 0 })
	l.started(1)
}

func TestAChangedPoolReturnsItsWorkersUnderItsOldSettings(t *testing.T) {
	l := newFakeEngines(t, onePool)
	id := l.submitToPool(1)
	old := l.started(1)[0]
	w := expect.Value(l.joinWith(old, old.Name, poolOffer()))
	attempt := w.order().Attempt
	expect.OK(t, l.lastHost().Storage.Save(l.ctx, "framework 1"))

	l.change(strings.Replace(onePool, "1h", "2h", 1))
	expect.Equal(t, "the node, after a change of policy", l.nodeState(), "ready")
	l.change(strings.Replace(onePool, "first", "second", 1))
	expect.Equal(t, "the node, after a change of engine", l.nodeState(), "draining")
	l.submitToPool(5)
	for _, worker := range l.started(2) {
		if worker.Name != old.Name && (worker.by.partition != "second" || worker.by.cluster == old.by.cluster) {
			t.Errorf("the new worker comes from %+v", worker.by)
		}
	}

	l.change("")
	l.restart()
	expect.Equal(t, "the worker that is left", l.started(1)[0].Name, old.Name)
	expect.Equal(t, "the pool", l.pools()[0].State, "retiring")
	l.eventually("the old engine recalls", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return slices.ContainsFunc(l.hosts[2:], func(host pool.Host) bool { return host.Storage.Load() == "framework 1" })
	})
	w = expect.Value(l.joinWith(old, old.Name, poolOffer(attempt)))
	w.send(&wire.WorkerMessage{Results: []*wire.Result{exited(attempt, 0)}})
	l.started(0)
	l.eventually("the pool has gone", func() bool { return len(l.pools()) == 0 })
	expect.Equal(t, "the job", l.job(id).State, allotv1.State_STATE_SUCCEEDED)
	expect.Equal(t, "what is left", len(l.nodes())+len(expect.Value(l.server.store.Sources()))+len(expect.Value(l.server.store.PoolWorkers())), 0)
}

func TestAFailingEngineIsShownAndHoldsUpNothing(t *testing.T) {
	l := newFakeEngines(t, strings.Replace(onePool, "first", "wrong", 1)+"  - {name: q, max_workers: 1, worker: {}, slurm: {partition: hung}}")
	id := l.submitToPool(1)
	l.eventually("why passes on the engine's words", func() bool {
		why := expect.Value(l.ExplainJob(l.ctx, &allotv1.ExplainJobRequest{Job: id})).Waits[0]
		return why.Reason == "awaiting-worker" && strings.Contains(why.Message, "invalid partition specified")
	})
	expect.Equal(t, "the pool", l.pools()[0].State, "failing")
	w := l.join("own", offer(1, "incarnation"))
	l.submit(tasks(1))
	w.order()

	l.change(onePool)
	l.started(1)
	l.eventually("the new reason", func() bool { return l.pools()[0].Reason == "Priority" })
}

func TestNothingIsBorrowedForATaskThatOutlastsWhatTheEngineGrants(t *testing.T) {
	l := newFakeEngines(t, strings.NewReplacer("first", "short", "1h", "0s").Replace(onePool))
	spec := tasks(1)
	spec.Stages[0].Partition, spec.Stages[0].Time = "p", durationpb.New(time.Hour)
	id := l.submit(spec)
	l.eventually("the task never fits", func() bool {
		return expect.Value(l.ExplainJob(l.ctx, &allotv1.ExplainJobRequest{Job: id})).Waits[0].Reason == "never-fits"
	})
	l.started(0)
}

func TestShutdownReturnsWhatIsBorrowed(t *testing.T) {
	l := newFakeEngines(t, onePool)
	l.submitToPool(2)
	l.started(2)
	expect.Value(l.Shutdown(l.ctx, &allotv1.ShutdownRequest{}))
	expect.OK(t, l.wait())
	expect.Equal(t, "workers", len(l.workers), 0)
	l.start()
	l.started(2)
}

func TestServerAddress(t *testing.T) {
	expect.Equal(t, "a named host", expect.Value(serverAddress("", "[::1]:7420")), "https://[::1]:7420")
	expect.Equal(t, "every address", expect.Value(serverAddress("", "0.0.0.0:7420")), "https://"+expect.Value(os.Hostname())+":7420")
	expect.Equal(t, "a socket", expect.Value(serverAddress("unix:///a.sock", "")), "unix:///a.sock")
	if _, err := serverAddress("https://a:7420", ""); err == nil {
		t.Error("a server that does not listen has an address")
	}
}
