package sched

import (
	"cmp"
	"strconv"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

const firstIncarnation = "first"

// failer is what testing.TB and rapid.T have in common.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// harness drives a scheduler as a server does, and audits it after each step.
type harness struct {
	*Scheduler
	t       failer
	store   *memoryStore
	observe func(state.Ready) // sees each Ready before it is stored
}

func newHarness(t failer, cfg Config) *harness {
	return &harness{Scheduler: New(cfg, epoch), t: t, store: new(memoryStore), observe: func(state.Ready) {}}
}

// step schedules, stores and audits.
func (h *harness) step() state.Ready {
	h.t.Helper()
	h.Schedule()
	ready := h.Ready()
	h.observe(ready)
	h.auditReady(ready)
	h.store.Save(&ready)
	h.audit()
	return ready
}

// pass lets time go by, with a step whenever the scheduler asks for one.
func (h *harness) pass(d time.Duration) {
	h.t.Helper()
	end := h.now.Add(d)
	for at, ok := h.NextWake(); ok && at.Before(end); at, ok = h.NextWake() {
		h.Advance(at)
		h.step()
	}
	h.Advance(end)
}

// restart replaces the scheduler with one restored from the store. The workers
// that were connected come back with all that they were running.
func (h *harness) restart() {
	h.t.Helper()
	before := h.Nodes()
	h.Scheduler = Restore(h.cfg, h.now, h.store.Load())
	h.step()
	for _, n := range before {
		if n.Connected {
			h.rejoin(n.NodeSpec)
		}
	}
}

// rollBack restarts from a store that has noticed a rollback. No node joins.
func (h *harness) rollBack() {
	for name, n := range h.store.Nodes {
		n.Incarnation = ""
		h.store.Nodes[name] = n
	}
	h.Scheduler = Restore(h.cfg, h.now, h.store.Load())
}

func (h *harness) rejoin(spec state.NodeSpec) {
	h.t.Helper()
	report := Report{Incarnation: cmp.Or(h.store.Nodes[spec.Name].Incarnation, firstIncarnation)}
	for _, a := range h.store.running() {
		if a.Node == spec.Name {
			report.Attempts = append(report.Attempts, a.ID)
		}
	}
	if err := h.Join(spec, report); err != nil {
		h.t.Fatalf("join: %v", err)
	}
}

func (h *harness) submit(user string, spec *job.Spec) (job.ID, error) {
	return h.Submit(Submission{Owner: queue.User{Name: user}, Spec: spec, Ended: h.store.ended()})
}

func (h *harness) retry(id job.ID) (int, error) {
	var past *state.StoredJob
	if !h.Knows(id) {
		past = h.store.Job(id)
	}
	return h.Retry(id, past, h.store.ended())
}

func exited(code int) Result { return Result{ExitCode: &code} }

func stopped() Result { return Result{ExitCode: new(143), Ending: Stopped} }

func gpuNode(name string, cpus, gpus int) state.NodeSpec {
	spec := state.NodeSpec{Name: name, Host: name, Capacity: resource.Capacity{CPUs: resource.Whole(cpus), Memory: 1 << 20}}
	for i := range gpus {
		spec.Capacity.Devices = append(spec.Capacity.Devices, resource.Device{Name: resource.GPU, Address: strconv.Itoa(i)})
	}
	return spec
}

func gpuJob(queueName string, tasks int, gpu resource.Amount) *job.Spec {
	stage := job.NewStage("main")
	stage.Sweep.Count, stage.Resources = tasks, stage.Resources.WithDevice(resource.GPU, gpu)
	return &job.Spec{Queue: queueName, Stages: []job.Stage{stage}}
}

func mustVector(t failer, text string) queue.Vector {
	t.Helper()
	v, err := queue.ParseVector(text)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return v
}

func configWith(t failer, queues ...queue.Spec) Config {
	t.Helper()
	tree, err := queue.New(queue.Spec{Children: queues}, queue.Options{})
	if err != nil {
		t.Fatalf("%v", err)
	}
	cfg := DefaultConfig()
	cfg.Queues = tree
	return cfg
}
