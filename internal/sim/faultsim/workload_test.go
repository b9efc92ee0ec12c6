package faultsim

import (
	"fmt"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/sched/place"
)

// Every job fits the first host and any queue's limit, so every job must end.
const (
	maxGPUs  = 4
	hostCPUs = 8
)

type leaf struct {
	path string
	gpus int // its limit; zero for none
}

func (w *world) drawCluster() {
	lease := oneOf(w, 3*time.Second, 10*time.Second, time.Minute)
	var queues []queue.Spec
	for _, name := range []string{"a", "b", "c"}[:1+w.rand.IntN(3)] {
		spec, limit := queue.Spec{Name: name, Capacity: expect.Value(queue.ParseVector(oneOf(w, "1w", "1w", "3w")))}, oneOf(w, 0, 0, maxGPUs, 6)
		spec.Order, spec.PreemptByPriority = oneOf(w, queue.Fair, queue.FIFO), w.chance(0.5)
		spec.RebalanceAfter = oneOf(w, 0, lease/10)
		if limit > 0 {
			spec.Limit = expect.Value(queue.ParseVector(fmt.Sprintf("[gpu=%d]", limit)))
		}
		queues, w.leaves = append(queues, spec), append(w.leaves, leaf{"root." + name, limit})
	}
	w.config = sched.Config{
		Placement: oneOf(w, place.Pack, place.RoundRobin), Lease: lease, HoldAfter: lease / 2, HalfLife: 5 * lease,
		Queues: expect.Value(queue.New(queue.Spec{Children: queues}, queue.Options{})),
	}
	for i := range 1 + w.rand.IntN(4) {
		h := &host{w: w, name: fmt.Sprint("n", i), gpus: maxGPUs, clock: w.newClock()}
		if i > 0 {
			h.gpus, h.users = oneOf(w, 4, 2, 2, 0), oneOf(w, nil, nil, []string{"u1"})
		}
		w.hosts = append(w.hosts, h)
	}
	w.soleServer = w.chance(0.3)
	w.logf("world", "%d hosts, lease %s, queues %v, sole server %t", len(w.hosts), lease, w.leaves, w.soleServer)
}

func (w *world) drawStage(name string) job.Stage {
	const one = resource.One
	request := func(gpus ...resource.Amount) resource.Request {
		return resource.Request{CPUs: resource.Whole(oneOf(w, 1, 1, 2))}.WithDevice(resource.GPU, oneOf(w, gpus...))
	}
	stage := job.NewStage(name)
	stage.Command, stage.Resources, stage.Sweep.Count = []string{"run"}, request(0, one/4, one*7/10, one, one, 2*one, 4*one), 1+w.rand.IntN(6)
	stage.Retries, stage.Time = oneOf(w, 0, 1, 2), oneOf(w, 0, 0, 0, w.config.Lease)
	stage.Grace = oneOf(w, time.Second, w.config.Lease/2, 2*w.config.Lease)
	stage.WaitForNodes, stage.Backfill = true, w.chance(0.1)
	stage.OnDisconnect = oneOf(w, job.PauseOnDisconnect, job.PauseOnDisconnect, job.StopOnDisconnect, job.ContinueOnDisconnect)
	switch oneOf(w, "plain", "plain", "array", "gang", "gang", "roles", "elastic") {
	case "elastic":
		stage.Gang, stage.Resources, stage.Sweep.Count, stage.MinTasks = true, request(one/2, one), 2+w.rand.IntN(4), 1+w.rand.IntN(2)
	case "array":
		stage.Sweep = job.Sweep{Array: job.Array{Ranges: []job.Range{{First: 1, Last: 11, Step: 2}}, MaxRunning: 3}}
	case "gang":
		stage.Gang, stage.Resources, stage.Sweep.Count = true, request(0, one/2, one, one), 2+w.rand.IntN(3)
	case "roles":
		stage.Gang, stage.Command, stage.Sweep = true, nil, job.Sweep{}
		stage.Roles = []job.Role{
			{Name: "head", Command: []string{"run"}, Tasks: 1, Resources: request(0, one), Leader: w.chance(0.5)},
			{Name: "rest", Command: []string{"run"}, Tasks: 2, Resources: request(one/2, one), RestartAlone: w.chance(0.5)},
		}
	}
	return stage
}

func (w *world) drawJob() *job.Spec {
	spec := &job.Spec{Queue: oneOf(w, w.leaves...).path, Priority: new(oneOf[int32](w, 0, 0, 1, 2)), Stages: []job.Stage{w.drawStage("first")}}
	if w.chance(0.2) {
		second := w.drawStage("second")
		second.After = []string{"first"}
		spec.Stages = append(spec.Stages, second)
	}
	return spec
}

// promises are what clients have been told.
type promises struct {
	jobs       map[string]job.ID // by key
	cancelled  []job.ID
	unanswered int
}

// request is a client that asks any server, again and again until one answers.
func (w *world) request(apply func(l *server) (answered func())) {
	w.promises.unanswered++
	done := false
	var try func()
	try = func() {
		if done {
			return
		}
		w.after(nil, oneOf(w, 2*ms, w.leases(0.5), w.leases(0.5)), try)
		if len(w.servers) == 0 {
			return
		}
		l := w.servers[len(w.servers)-1]
		if w.chance(0.2) {
			l = oneOf(w, w.servers...)
		}
		l.post(func() func() {
			answered := apply(l)
			return func() {
				if w.chance(w.odds.delay) { // the answer is lost
					return
				}
				answered()
				if !done {
					done, w.promises.unanswered = true, w.promises.unanswered-1
				}
			}
		})
	}
	try()
}

func (w *world) submit(key string) {
	submission := sched.Submission{Key: key, Owner: queue.User{Name: oneOf(w, "u1", "u2")}, Spec: w.drawJob()}
	w.request(func(l *server) func() {
		id := expect.Value(l.Submitted(submission.Owner.Name, key))
		if id == 0 {
			id = expect.Value(l.Submit(submission))
		} else {
			w.counts[repeatedSubmissions]++
		}
		return func() {
			w.logf("client", "%s is job %d", key, id)
			if w.disk.Jobs[id].Key == "" && l.store.epoch <= w.rolledBackAt {
				return // the answer was on its way as the database lost the job
			}
			told, repeated := w.promises.jobs[key]
			w.expect(!repeated || told == id, oneJobPerKey, "%s was job %d, and is now job %d", key, told, id)
			w.promises.jobs[key] = id
			w.auditPromises()
		}
	})
}

func (w *world) cancel() {
	if len(w.promises.jobs) == 0 {
		return
	}
	id, whole, force := oneOf(w, inOrder(w.promises.jobs)...), w.chance(0.5), w.chance(0.3)
	w.request(func(l *server) func() {
		if !whole {
			_ = l.Core.CancelTask(id, "first", 1, force, "") // there may be no such task, or no longer
			return func() {}
		}
		_ = l.Core.Cancel(id, force) // it may have ended
		return func() {
			w.logf("client", "job %d is cancelled", id)
			if _, lost := w.lost.Jobs[id]; !lost && l.store.epoch > w.rolledBackAt {
				w.promises.cancelled = append(w.promises.cancelled, id)
			}
			w.auditPromises()
		}
	})
}

func (w *world) drain() {
	name, evict := oneOf(w, w.hosts...).name, w.chance(0.5)
	w.request(func(l *server) func() {
		_ = l.Core.Drain(name, evict, "") // it may not have joined
		return func() { w.after(nil, w.leases(2), func() { w.resume(name) }) }
	})
}

func (w *world) resume(name string) {
	w.request(func(l *server) func() {
		_ = l.Core.Resume(name)
		return func() {}
	})
}
