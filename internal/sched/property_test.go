package sched

import (
	"flag"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched/place"
)

// TestMain fixes the seed. -rapid.seed=0 -rapid.checks=N explores further.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func oneOf[T any](t *rapid.T, label string, choices ...T) T {
	return rapid.SampledFrom(choices).Draw(t, label)
}

func sometimes(t *rapid.T, label string) bool {
	return oneOf(t, label, false, false, false, false, true)
}

func drawQueue(t *rapid.T, name string, depth int) queue.Spec {
	spec := queue.Spec{Name: name, Capacity: mustVector(t, oneOf(t, "capacity", "1w", "1w", "3w", "[gpu=2]", "[gpu=4, cpus=4]", "0"))}
	if sometimes(t, "limited") {
		spec.Limit = mustVector(t, oneOf(t, "limit", "50%", "[gpu=4]", "[gpu=6, cpus=8]"))
	}
	if sometimes(t, "gated") {
		spec.MaxRunningJobs = 2
	}
	if depth < 2 && sometimes(t, "parent") {
		spec.Children = []queue.Spec{drawQueue(t, name+"x", depth+1), drawQueue(t, name+"y", depth+1)}
		return spec
	}
	if depth == 0 && name == "c" && rapid.Bool().Draw(t, "creates") {
		spec.Template = new(drawQueue(t, "", 2))
		return spec
	}
	spec.Order, spec.PreemptByPriority = oneOf(t, "order", queue.Fair, queue.FIFO), rapid.Bool().Draw(t, "by priority")
	if sometimes(t, "user limit") {
		spec.UserLimit, spec.UserWeights = resource.Vector{resource.GPU: resource.Whole(3)}, map[string]resource.Amount{"u2": resource.Whole(2)}
	}
	spec.RebalanceAfter, spec.IdleTimeout = oneOf(t, "rebalance", 0, 30*time.Second), oneOf(t, "idle", 0, 0, time.Minute)
	spec.Priority, spec.MaxTime = oneOf[int32](t, "queue priority", 0, 0, 1), oneOf(t, "max time", 0, 0, 0, 0, 10*time.Minute)
	if sometimes(t, "user limits") {
		spec.UserLimitFactor, spec.MinUserPercent = resource.One, oneOf(t, "percent", 0, 25)
	}
	return spec
}

func drawConfig(t *rapid.T) Config {
	var queues []queue.Spec
	for _, name := range []string{"a", "b", "c"}[:rapid.IntRange(1, 3).Draw(t, "queues")] {
		queues = append(queues, drawQueue(t, name, 0))
	}
	cfg := configWith(t, queues...)
	cfg.HalfLife = oneOf(t, "half-life", 5*time.Minute, 5*time.Minute, 0)
	cfg.Placement = oneOf(t, "placement", place.Pack, place.RoundRobin)
	if sometimes(t, "pool") {
		pool := state.Pool{Name: "p", Worker: withCards(gpuNode("", 12, 2), 40<<10).Capacity, MaxWorkers: oneOf(t, "max workers", 1, 3)}
		pool.Lifetime, pool.Submitters = oneOf(t, "life", 0, 10*time.Minute), oneOf(t, "submitters", nil, &queue.ACL{Users: []string{"u1"}})
		cfg.Pools = []state.Pool{pool}
	}
	return cfg
}

func drawLeaf(t *rapid.T, cfg Config) string {
	leaves := slices.DeleteFunc(slices.Clone(cfg.Queues.With([]string{"root.c.x", "root.c.y"}).Queues), func(q *queue.Queue) bool { return !q.IsLeaf() })
	return oneOf(t, "queue", leaves...).Path
}

func drawRequest(t *rapid.T) resource.Request {
	const one = resource.One
	request := resource.Request{CPUs: resource.Whole(oneOf(t, "cpus", 1, 1, 2, 5))}
	request = request.WithDevice(resource.GPU, oneOf(t, "gpu", one, one, 0, one/4, one/3, one*7/10, 2*one, 4*one))
	if request.Device(resource.GPU)%one == 0 && sometimes(t, "by memory") {
		request.GPUMemory = oneOf[resource.MiB](t, "gpu memory", 5<<10, 16<<10, 30<<10)
	}
	return request
}

func drawStage(t *rapid.T, name string) job.Stage {
	stage := job.NewStage(name)
	stage.Resources, stage.Sweep.Count = drawRequest(t), rapid.IntRange(1, 5).Draw(t, "tasks")
	stage.Retries, stage.Time = oneOf(t, "retries", 0, 1), oneOf(t, "time", 0, 0, 20*time.Second, 5*time.Minute)
	stage.Backfill = sometimes(t, "backfill")
	stage.Preemptible = stage.Backfill || !sometimes(t, "pinned")
	stage.WaitForNodes, stage.RequeueOnTimeout = sometimes(t, "wait for nodes"), sometimes(t, "requeue")
	stage.OnDisconnect = job.OnDisconnect(rapid.IntRange(0, 2).Draw(t, "on disconnect"))
	switch oneOf(t, "kind", "plain", "plain", "plain", "gang", "gang", "roles", "array", "immediate", "labelled", "chosen nodes", "elastic") {
	case "gang":
		stage.Gang, stage.OnePerNode, stage.NoRequeue = true, sometimes(t, "one per node"), sometimes(t, "no requeue")
	case "elastic":
		stage.Gang, stage.MinTasks = true, rapid.IntRange(1, stage.Sweep.Count).Draw(t, "least")
	case "chosen nodes":
		stage.Nodes, stage.ExcludeNodes = oneOf(t, "nodes", nil, []string{"n0", "n1"}), oneOf(t, "excluded", nil, []string{"n0"})
		stage.Exclusive, stage.NoRequeue, stage.Sweep.MaxRunning = rapid.Bool().Draw(t, "exclusive"), sometimes(t, "no requeue"), oneOf(t, "max running", 0, 1)
		stage.Image.Ref = oneOf(t, "image", "", "oci:/image")
	case "roles":
		stage.Gang, stage.Sweep = true, job.Sweep{}
		stage.Roles = []job.Role{
			{Name: "head", Tasks: 1, Resources: drawRequest(t), Leader: rapid.Bool().Draw(t, "leader")},
			{Name: "rest", Tasks: 2, Resources: stage.Resources, RestartAlone: rapid.Bool().Draw(t, "alone")},
		}
		if rapid.Bool().Draw(t, "elastic role") {
			stage.Roles[1].MinTasks, stage.Roles[1].InitialTasks = new(oneOf(t, "least", 0, 1)), oneOf(t, "initial", nil, new(1))
		}
	case "array":
		stage.Sweep = job.Sweep{Array: job.Array{Ranges: []job.Range{{First: 1, Last: 9, Step: 2}}, MaxRunning: 2}}
	case "immediate":
		stage.Immediate = true
	case "labelled":
		stage.Require = map[string]string{"rack": "1"}
	}
	if stage.Gang && sometimes(t, "together") {
		stage.Same, stage.PreferSame = oneOf(t, "same", "rack", "rack", ""), oneOf(t, "prefer same", nil, []string{"rack"})
	}
	if sometimes(t, "exit codes") {
		stage.NoRetryOn, stage.RequeueOn, stage.StallTimeout = []int{93}, []int{99}, time.Minute
	}
	return stage
}

// rareCauses are words from the notes of stops that the random histories must reach.
var rareCauses = []string{"far below", "booked for other users", "maintenance", "idle", "resized", "stall_timeout"}

// world is a harness with random workers and users.
type world struct {
	*harness
	trace     []state.Ready
	borrowed  int
	evictions int
	causes    map[string]int // of evictions, by a word of their notes
}

func newWorld(t *rapid.T) *world {
	w := &world{harness: newHarness(t, drawConfig(t)), causes: map[string]int{}}
	w.observe = func(ready state.Ready) {
		w.trace = append(w.trace, ready)
		if ready.HasRecords() {
			t.Log(w.narrate(ready))
		}
		for _, a := range ready.Attempts {
			if a.DesiredOutcome == job.OutcomeEvicted && w.store.Attempts[a.ID].DesiredOutcome == "" {
				w.evictions++
			}
			for _, cause := range rareCauses {
				if a.DesiredOutcome != "" && strings.Contains(a.Note, cause) {
					w.causes[cause]++
				}
			}
		}
	}
	for i := range rapid.IntRange(1, 3).Draw(t, "nodes") {
		w.rejoin(drawNode(t, i))
	}
	w.step()
	return w
}

func drawNode(t *rapid.T, i int) state.NodeSpec {
	spec := gpuNode("n"+strconv.Itoa(i), 12, oneOf(t, "gpus", 4, 4, 2, 0))
	spec = withCards(spec, oneOf(t, "cards", []resource.MiB{40 << 10}, []resource.MiB{16 << 10, 80 << 10})...)
	spec.MaxAttempts, spec.Outdated = oneOf(t, "max attempts", 0, 0, 3), sometimes(t, "outdated")
	spec.RunsImages = !spec.Outdated && !sometimes(t, "runs no images")
	if i == 2 {
		spec.Users = []string{oneOf(t, "its user", "u1", "u2")}
	}
	if i > 0 {
		spec.Labels = map[string]string{"rack": strconv.Itoa(i % 2)}
	}
	return spec
}

func withCards(spec state.NodeSpec, sizes ...resource.MiB) state.NodeSpec {
	for i := range spec.Capacity.Devices {
		spec.Capacity.Devices[i].Memory = sizes[i%len(sizes)]
	}
	return spec
}

func (w *world) drawJobID(t *rapid.T) job.ID {
	return job.ID(rapid.IntRange(1, max(1, len(w.store.Jobs))).Draw(t, "job"))
}

func (w *world) submitRandom(t *rapid.T) {
	spec := &job.Spec{Queue: drawLeaf(t, w.cfg), Priority: new(oneOf[int32](t, "priority", 0, 0, 1, 2)), Stages: []job.Stage{drawStage(t, "first")}}
	if sometimes(t, "pipeline") {
		second := drawStage(t, "second")
		second.After = oneOf(t, "after", []string{"first"}, nil)
		if second.After != nil {
			second.When = drawWhen(t)
		}
		spec.Stages, spec.MaxFailures = append(spec.Stages, second), oneOf(t, "max failures", 0, 1)
	}
	if sometimes(t, "dependant") {
		spec.AfterJobs, spec.When = []job.ID{w.drawJobID(t), w.drawJobID(t)}, drawWhen(t)
	} else if sometimes(t, "dependencies") {
		w.drawDependencies(t, spec)
	}
	id, err := w.submit(oneOf(t, "user", "u1", "u2"), spec)
	t.Logf("job %d: %v; %s, priority %d, %+v", id, err, spec.Queue, *spec.Priority, spec.Stages)
}

func drawWhen(t *rapid.T) job.When {
	return oneOf(t, "when", job.WhenSuccess, job.WhenFailure, job.WhenAlways)
}

func (w *world) drawDependencies(t *rapid.T, spec *job.Spec) {
	for range rapid.IntRange(0, 2).Draw(t, "dependencies") {
		d := job.Dependency{Job: w.drawJobID(t), Element: oneOf(t, "element", nil, nil, new(0), new(1))}
		d.On = oneOf(t, "on", job.OnSuccess, job.OnFailure, job.OnEnd, job.OnStart, job.OnEachSuccess, job.OnEachSuccess)
		if d.On == job.OnStart {
			d.Delay = oneOf(t, "delay", 0, time.Minute)
		}
		spec.Dependencies = append(spec.Dependencies, d)
	}
	spec.AnyDependency, spec.Singleton = sometimes(t, "any"), sometimes(t, "singleton")
	spec.NotBefore = oneOf(t, "begin", time.Time{}, w.now.Add(time.Minute))
}

// finish reports a result as a worker would, after the port if one is due.
func (w *world) finish(a state.AttemptRecord, result Result) {
	w.SetPort(a.Node, a.ID, 20000)
	w.Finish(a.Node, a.ID, result)
}

// actions returns what can happen next. Errors are ignored: the audit that follows
// shows that a refused event changed nothing that it did not store.
func (w *world) actions() map[string]func(*rapid.T) {
	withAttempt := func(act func(*rapid.T, state.AttemptRecord)) func(*rapid.T) {
		return func(t *rapid.T) {
			if running := w.store.running(); len(running) > 0 {
				act(t, oneOf(t, "attempt", running...))
			}
		}
	}
	finish := withAttempt(func(t *rapid.T, a state.AttemptRecord) {
		w.finish(a, oneOf(t, "result", exited(0), exited(0), exited(1), exited(93), exited(99), stopped(), Result{Ending: TimedOut}, Result{Ending: Abandoned}, Result{Ending: Declined},
			Result{Ending: NodeFault}, Result{ExitCode: new(1), DeviceFault: true}))
	})
	return map[string]func(*rapid.T){
		"":       func(*rapid.T) { w.step() },
		"submit": w.submitRandom, "submit again": w.submitRandom,
		"submit two": func(t *rapid.T) { w.submitRandom(t); w.submitRandom(t) },
		"finish":     finish,
		"finish two": func(t *rapid.T) { finish(t); finish(t) },
		"obey":       func(*rapid.T) { w.obey() },
		"wait":       func(t *rapid.T) { w.pass(oneOf(t, "for", time.Second, 35*time.Second, 6*time.Minute)) },
		"barrier": withAttempt(func(t *rapid.T, a state.AttemptRecord) {
			if call := rapid.IntRange(1, 2).Draw(t, "call"); sometimes(t, "withdraw") {
				w.Withdraw(a.Node, a.ID, call)
			} else {
				w.Arrive(a.Node, a.ID, call, "v")
			}
		}),
		"resize": w.resize,
		"silent": withAttempt(func(_ *rapid.T, a state.AttemptRecord) { w.SetSilent(a.Node, a.ID, a.Started) }),
		"book":   w.book,
		"idle": withAttempt(func(t *rapid.T, a state.AttemptRecord) {
			w.SetIdle(a.Node, a.ID, oneOf(t, "since", w.now, a.Started, time.Time{}))
		}),
		"user":     w.meddle,
		"operator": w.operate,
		"devices":  w.tamper,
		"borrow":   w.borrow,
		"rehearse": w.dryRun,
	}
}

func (w *world) meddle(t *rapid.T) {
	switch id := w.drawJobID(t); oneOf(t, "how", "cancel", "cancel task", "retry", "retry", "priority", "queue", "pause", "time", "requeue") {
	case "requeue":
		_ = w.Requeue(id, oneOf(t, "element", nil, new(0)), "on request")
	case "cancel":
		_ = w.Cancel(id, sometimes(t, "force"))
	case "cancel task":
		_ = w.CancelTask(id, "first", rapid.IntRange(0, 4).Draw(t, "task"), sometimes(t, "force"), "")
	case "retry":
		_, _ = w.retry(id)
	case "priority":
		_ = w.Update(id, Change{Priority: new(oneOf[int32](t, "priority", 0, 1, 2))})
	case "queue":
		_ = w.Update(id, Change{Queue: new(drawLeaf(t, w.cfg))})
	case "pause":
		_ = w.Update(id, Change{Paused: new(rapid.Bool().Draw(t, "paused"))})
	case "time":
		_ = w.Update(id, Change{Time: new(oneOf(t, "time", 0, time.Minute))})
	}
}

func (w *world) operate(t *rapid.T) {
	i := rapid.IntRange(0, 3).Draw(t, "node")
	switch name := "n" + strconv.Itoa(i); oneOf(t, "what", "restart", "reload", "prune", "join", "reboot", "disconnect", "remove", "drain", "resume") {
	case "restart":
		w.restart()
	case "reload":
		w.Reconfigure(drawConfig(t))
	case "prune":
		w.prune()
	case "join":
		w.rejoin(drawNode(t, i))
	case "reboot":
		_ = w.Join(drawNode(t, i), Report{Incarnation: fmt.Sprint(len(w.trace))})
	case "disconnect":
		w.Disconnect(name, w.now)
	case "drain":
		_ = w.Drain(name, rapid.Bool().Draw(t, "evict"), "")
	case "resume":
		_ = w.Resume(name)
	case "remove":
		w.Remove(name)
	}
}

// obey stops what has been told to stop, and reports whether there was any.
func (w *world) obey() (some bool) {
	for _, a := range w.store.running() {
		if a.DesiredOutcome != "" {
			w.finish(a, stopped())
			some = true
		}
	}
	return some
}

// checkEvictionsStop leaves the load unchanged, and expects the cluster to fall still.
func (w *world) checkEvictionsStop() {
	w.pass(time.Hour)
	still := 0
	for round := 0; still < 5; round++ {
		w.expect(round < 60, "evictions go on: there have been %d", w.evictions)
		still++
		if w.obey() {
			still = 0
		}
		w.step()
		w.pass(40 * time.Second)
		w.step()
	}
	w.pass(2 * time.Hour)
	steps := len(w.trace)
	w.pass(time.Hour)
	w.expect(len(w.trace) == steps, "with nothing happening, the scheduler keeps waking")
}

// checkAllEnds lets every attempt succeed, and expects only what cannot run to be left.
func (w *world) checkAllEnds() {
	for _, n := range w.Nodes() {
		n.Outdated, n.RunsImages = false, n.RunsImages || n.Outdated
		w.rejoin(n.NodeSpec)
		w.resume(w.nodes[n.Name])
		w.setDrains(w.nodes[n.Name], nil)
	}
	for round, idle := 0, 0; idle < 2; round++ {
		w.expect(round < 1000, "work goes on for ever")
		w.step()
		idle++
		if w.supplyAll() {
			idle = 0
			w.step()
		}
		for _, a := range w.store.running() {
			w.finish(a, exited(0))
			idle = 0
		}
		w.step()
		w.pass(2 * time.Minute)
		w.returnAll()
	}
	for _, j := range inOrder(w.jobs) {
		waits, _ := w.Why(j.ID)
		w.expect(len(waits) > 0, "job %d has not ended, and does not wait", j.ID)
		stuck := slices.Contains([]state.Reason{state.Dependency, state.Paused, state.NoNodes, state.NeverFits, state.QueueLimit}, waits[0].Reason)
		w.expect(stuck, "on an idle cluster, job %d %s", j.ID, waits[0].Message)
	}
}

func TestInvariantsHoldWhateverHappens(t *testing.T) {
	evictions, holds, borrowed, causes := 0, 0, 0, map[string]int{}
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		t.Repeat(w.actions())
		w.checkEvictionsStop()
		w.checkAllEnds()
		evictions, holds, borrowed = evictions+w.evictions, holds+int(w.lastHold), borrowed+w.borrowed
		for cause, n := range w.causes {
			causes[cause] += n
		}
	})
	if len(causes) < len(rareCauses) {
		t.Errorf("the workloads are too tame: they stop work only for %v", causes)
	}
	if evictions == 0 || holds == 0 || borrowed == 0 {
		t.Errorf("the workloads are too tame: %d evictions, %d holds and %d borrowed workers", evictions, holds, borrowed)
	}
}

func TestOneSeedGivesOneTrace(t *testing.T) {
	traces := rapid.Custom(func(t *rapid.T) []state.Ready {
		w := newWorld(t)
		actions := w.actions()
		for range 60 {
			oneOf(t, "action", inOrder(actions)...)(t)
			w.step()
		}
		return w.trace
	})
	for seed := range 20 {
		if first, second := traces.Example(seed), traces.Example(seed); !reflect.DeepEqual(first, second) {
			t.Fatalf("seed %d gave two traces:\n%s", seed, cmp.Diff(first, second))
		}
	}
}
