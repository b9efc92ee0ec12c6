package pool

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched"
)

// failer is what testing.T and rapid.T have in common.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

var workerCapacity = resource.Capacity{CPUs: resource.One}

// world is a driver between the real core and a fake engine, on a virtual clock. A
// worker has one CPU, and a task needs all of it.
type world struct {
	t        failer
	now      time.Time
	core     *sched.Scheduler
	engine   *fakeEngine
	driver   *Driver
	policy   Policy
	retiring bool
	retired  bool

	names    int
	stored   []Instance
	report   Report
	returned map[string]string // why
	running  map[job.AttemptID]string
}

func newWorld(t failer, policy Policy) *world {
	w := &world{t: t, now: time.Unix(1e9, 0), policy: policy, returned: map[string]string{}, running: map[job.AttemptID]string{}}
	config := sched.DefaultConfig()
	config.Pools = []state.Pool{{Name: "p", Worker: workerCapacity, MaxWorkers: policy.MaxWorkers}}
	w.core = sched.New(config, w.now)
	w.engine = &fakeEngine{world: w, workers: map[string]*Status{}, room: policy.MaxWorkers}
	w.restart()
	return w
}

// restart keeps only what is stored.
func (w *world) restart() {
	newName := func() string { w.names++; return fmt.Sprint("w", w.names) }
	w.driver = NewDriver(w, NewProvisioner(w.stored, newName), len(w.engine.starts) > 0, slog.New(slog.DiscardHandler))
	w.driver.now = func() time.Time { return w.now }
}

func (w *world) Open(func()) (Engine, error) { return w.engine, nil }

func (w *world) Apply(_ context.Context, decide func(View) (Decision, Report)) (workers []Worker, _ error) {
	w.schedule()
	view := View{Policy: w.policy, Retiring: w.retiring, Nodes: map[string]Node{}, Plan: func(supply state.Supply) state.PoolPlan {
		w.core.SetSupply("p", supply)
		return w.core.PlanPool("p")
	}}
	for _, node := range w.core.Nodes() {
		view.Nodes[node.Name] = Node{Connected: node.Connected, Tasks: node.Attempts}
	}
	var decision Decision
	decision, w.report = decide(view)
	w.core.SetSupply("p", w.report.Supply)
	for _, returned := range decision.Remove {
		if w.engine.phase(returned.Name) == Running && view.Nodes[returned.Name].Tasks > 0 {
			w.t.Fatalf("returned %s with a task: %s", returned.Name, returned.Why)
		}
		w.core.Remove(returned.Name)
		w.returned[returned.Name] = returned.Why
		w.stored = slices.DeleteFunc(w.stored, func(l Instance) bool { return l.Name == returned.Name })
	}
	for _, asked := range decision.Provision {
		w.stored, workers = append(w.stored, asked), append(workers, Worker{Name: asked.Name})
	}
	return workers, nil
}

func (w *world) schedule() {
	w.core.Schedule()
	for _, attempt := range w.core.Ready().Attempts {
		delete(w.running, attempt.ID)
		switch attempt.Outcome {
		case job.OutcomeRunning:
			w.running[attempt.ID] = attempt.Node
		case job.OutcomeFailed:
			w.t.Fatalf("an attempt failed: %s", attempt.Note)
		default:
		}
	}
}

// pass lets whole seconds go by, with a round in each.
func (w *world) pass(span time.Duration) {
	for end := w.now.Add(span); w.now.Before(end) && !w.retired; {
		w.now = w.now.Add(time.Second)
		w.core.Advance(w.now)
		w.retired, _ = w.driver.round(context.Background())
	}
}

func (w *world) submit(tasks int, gang bool) job.ID {
	stage := job.NewStage("main")
	stage.Sweep, stage.Gang = job.Sweep{Count: tasks}, gang
	id, err := w.core.Submit(sched.Submission{Owner: queue.User{Name: "u"}, Spec: &job.Spec{Stages: []job.Stage{stage}}})
	if err != nil {
		w.t.Fatalf("submit: %v", err)
	}
	return id
}

func (w *world) isStored(name string) bool {
	return slices.ContainsFunc(w.stored, func(l Instance) bool { return l.Name == name })
}

// boot has a worker run and, if its token is good, join.
func (w *world) boot(name string) {
	if w.engine.phase(name) == Ended {
		return
	}
	*w.engine.workers[name] = Status{Name: name, Phase: Running}
	if _, err := w.core.Node(name); err != nil && w.isStored(name) {
		if err := w.core.Join(state.NodeSpec{Name: name, Pool: "p", Capacity: workerCapacity}, sched.Report{Incarnation: name}); err != nil {
			w.t.Fatalf("join: %v", err)
		}
	}
}

func (w *world) bootAll() {
	for _, name := range w.engine.names() {
		w.boot(name)
	}
}

func (w *world) end(name, reason string) {
	*w.engine.workers[name] = Status{Name: name, Phase: Ended, Reason: reason}
	w.core.Disconnect(name, w.now)
}

func (w *world) finishAll() {
	w.schedule()
	for _, id := range slices.Sorted(maps.Keys(w.running)) {
		if node := w.running[id]; w.engine.phase(node) == Running {
			w.core.SetPort(node, id, 1)
			w.core.Finish(node, id, sched.Result{Ending: sched.Exited, ExitCode: new(0)})
		}
	}
}

// fakeEngine checks what it is asked, and fails as it is told.
type fakeEngine struct {
	world   *world
	workers map[string]*Status
	starts  []time.Time
	seen    []string
	retired bool

	room               int  // its quota
	halfStarts         bool // Start fails, having made the worker
	listErr, stopErr   error
	slowStops, crashes bool // Stop leaves the worker; the server dies as it calls Start
}

func (e *fakeEngine) names() []string { return slices.Sorted(maps.Keys(e.workers)) }

func (e *fakeEngine) phase(name string) Phase {
	if status := e.workers[name]; status != nil {
		return status.Phase
	}
	return Ended
}

func (e *fakeEngine) living() int {
	return len(slices.DeleteFunc(e.names(), func(name string) bool { return e.phase(name) == Ended }))
}

func (e *fakeEngine) Start(_ context.Context, worker Worker) error {
	w := e.world
	switch {
	case !w.isStored(worker.Name) || slices.Contains(e.seen, worker.Name):
		w.t.Fatalf("%s is not stored, or was started before", worker.Name)
	case e.living() >= w.policy.MaxWorkers:
		w.t.Fatalf("%s is one more than max_workers, beside %v", worker.Name, e.names())
	}
	e.starts, e.seen = append(e.starts, w.now), append(e.seen, worker.Name)
	switch {
	case e.crashes:
		e.crashes = false
		defer w.restart()
		return errors.New("killed")
	case e.living() >= e.room:
		return errors.New("exceeded quota")
	}
	e.workers[worker.Name] = (&Status{Name: worker.Name, Phase: Pending, Reason: "no room"})
	if e.halfStarts {
		return errors.New("connection reset")
	}
	return nil
}

func (e *fakeEngine) Stop(_ context.Context, name string) error {
	if e.world.isStored(name) {
		e.world.t.Fatalf("stopped %s, which is still an instance", name)
	}
	if e.stopErr == nil && !e.slowStops {
		delete(e.workers, name)
	}
	return e.stopErr
}

func (e *fakeEngine) List(context.Context) (statuses []Status, _ error) {
	for _, name := range e.names() {
		statuses = append(statuses, *e.workers[name])
	}
	return statuses, e.listErr
}

func (e *fakeEngine) Retire(context.Context) error {
	e.retired = true
	if len(e.workers) > 0 {
		e.world.t.Fatalf("retired with %v", e.names())
	}
	return nil
}

func (e *fakeEngine) Close() {}
