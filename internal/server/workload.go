package server

import (
	"reflect"
	"slices"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/server/rpc"
)

// These are the bytes that the core and the loop keep beside a job's spec. A test compares their sum
// with the heap.
const (
	jobCost    = 1 << 10
	stageCost  = 3 << 10 // for a stage that has a shape of its own
	memberCost = 64      // for each member of a gang
	taskCost   = 256     // for each task with a record of its own
	entryCost  = 96      // for each entry of a map, beyond its key and value
)

// The last 1/reserveShare of the budget is for users who hold at most 1/modestShare of it,
// so that a few who fill the rest shut nobody else out.
const (
	reserveShare = 8
	modestShare  = 256
)

// workload bounds the memory that jobs take in the server until they end. It belongs to the loop. Each
// entry of byUser is the sum of that user's charges in byJob, and total is the sum of all.
type workload struct {
	limit, budget int64 // for one user, and for all

	byJob     map[job.ID]charge
	byUser    map[string]int64
	environs  map[string][]string // of the latest job of each user in byUser
	total     int64
	overgrown []job.ID // jobs that the next step is to cancel
}

// charge is an estimate of the memory that one job takes.
type charge struct {
	user   string
	bytes  int64
	growth int64 // the part of bytes that is for records of its tasks
}

// newWorkload charges for all stored jobs, even if they exceed today's limits.
func newWorkload(stored []state.StoredJob, settings *config.Server) *workload {
	w := &workload{byJob: map[job.ID]charge{}, byUser: map[string]int64{}, environs: map[string][]string{}}
	w.configure(settings)
	for i := range stored {
		w.set(stored[i].ID, chargeForStored(&stored[i]))
	}
	return w
}

func (w *workload) configure(settings *config.Server) {
	w.limit, w.budget = settings.JobMemoryLimit, settings.JobMemoryBudget
}

// check refuses a job for which there is no room.
func (w *workload) check(c charge) error {
	limit, budget := w.limit, w.budget
	held, size := w.byUser[c.user], workdir.FormatSize
	room := budget
	if held+c.bytes > budget/modestShare {
		room -= budget / reserveShare
	}
	switch {
	case c.bytes > limit:
		return rpc.Errorf(connect.CodeResourceExhausted, "it would take %s of the server's memory, and job_memory_limit allows one user %s: split it",
			size(c.bytes), size(limit))
	case held+c.bytes > limit:
		return rpc.Errorf(connect.CodeResourceExhausted, "the waiting and running jobs of %s take %s of the server's memory, and with this one's %s would pass job_memory_limit, %s: "+
			"wait for some to end, or cancel some. Many tasks take far less as one job with --array", c.user, size(held), size(c.bytes), size(limit))
	case w.total+c.bytes > room:
		return rpc.Errorf(connect.CodeResourceExhausted, "all users' waiting and running jobs take %s of the server's memory, which leaves no room for this one's %s "+
			"in job_memory_budget, %s: try again when some have ended", size(w.total), size(c.bytes), size(budget))
	}
	return nil
}

// set charges for a job, in place of what it was charged before.
func (w *workload) set(id job.ID, c charge) {
	w.release(id)
	w.byJob[id] = c
	w.byUser[c.user] += c.bytes
	w.total += c.bytes
}

func (w *workload) release(id job.ID) {
	c := w.byJob[id]
	delete(w.byJob, id)
	w.total -= c.bytes
	w.byUser[c.user] -= c.bytes
	if w.byUser[c.user] == 0 {
		delete(w.byUser, c.user)
		delete(w.environs, c.user)
	}
}

// notice takes in a stored batch. It releases the charges of the jobs that have ended, and charges for
// enlarged gangs and for failed tasks, which the core keeps until their job ends. A job is marked for
// cancelling only if its own failed tasks take a real share of the budget.
func (w *workload) notice(ready *state.Ready) {
	for i := range ready.Jobs {
		switch record := &ready.Jobs[i]; {
		case record.State.Ended():
			w.release(record.ID)
		case slices.Contains(ready.Respecified, record.ID):
			c := chargeFor(record.Owner.Name, record.Spec)
			c.growth = w.byJob[record.ID].growth
			c.bytes += c.growth
			w.set(record.ID, c)
		}
	}
	for i := range ready.Tasks {
		task := &ready.Tasks[i]
		c, live := w.byJob[task.Job]
		if !live || task.State != job.Failed {
			continue
		}
		c.bytes, c.growth = c.bytes+taskCost, c.growth+taskCost
		w.set(task.Job, c)
		if c.growth > w.budget/modestShare && (w.byUser[c.user] > w.limit || w.total > w.budget) {
			w.overgrown = append(w.overgrown, task.Job)
		}
	}
}

// cancelOvergrown stops the jobs whose failed tasks have used up the room.
func (l *loop) cancelOvergrown() {
	const note = "so many of its tasks failed that the server has no room for more, under job_memory_limit and job_memory_budget"
	for _, id := range l.workload.overgrown {
		_ = l.core.CancelFor(id, false, note) // it may have ended
	}
	l.workload.overgrown = nil
}

func chargeFor(user string, spec *job.Spec) charge {
	bytes := jobCost + heldBy(reflect.ValueOf(spec))
	for i := range spec.Stages {
		stage := &spec.Stages[i]
		bytes += stageCost * int64(len(stage.AllRoles()))
		if stage.Gang {
			bytes += memberCost * int64(stage.Tasks())
		}
	}
	return charge{user: user, bytes: bytes}
}

// growthBy estimates the bytes that a resizing adds to a job. It is zero for one that shrinks it.
func growthBy(spec *job.Spec, to sched.Resizing) int64 {
	isNamed := func(role job.Role) bool { return role.Name == to.Role }
	if to.Add != nil && !slices.ContainsFunc(spec.Stages, func(stage job.Stage) bool { return slices.ContainsFunc(stage.Roles, isNamed) }) {
		return stageCost + heldBy(reflect.ValueOf(to.Add)) + memberCost*int64(min(to.Add.Tasks, job.MaxGangMembers))
	}
	return memberCost * int64(max(0, min(to.Tasks, job.MaxGangMembers)-spec.Tasks()))
}

func chargeForStored(stored *state.StoredJob) charge {
	c := chargeFor(stored.Owner.Name, stored.Spec)
	c.growth = taskCost * int64(len(stored.Tasks))
	c.bytes += c.growth
	return c
}

// heldBy returns the bytes that a value refers to, so that no field of a spec, present or
// future, goes uncounted.
func heldBy(v reflect.Value) (bytes int64) {
	switch v.Kind() {
	case reflect.String:
		const alignment = 8
		return int64(v.Len()+alignment-1) / alignment * alignment
	case reflect.Pointer:
		if !v.IsNil() {
			return int64(v.Type().Elem().Size()) + heldBy(v.Elem())
		}
	case reflect.Struct:
		for _, field := range v.Fields() {
			bytes += heldBy(field)
		}
	case reflect.Slice:
		bytes = int64(v.Cap()) * int64(v.Type().Elem().Size())
		for i := range v.Len() {
			bytes += heldBy(v.Index(i))
		}
	case reflect.Map:
		for entry := v.MapRange(); entry.Next(); {
			bytes += entryCost + heldBy(entry.Key()) + heldBy(entry.Value())
		}
	default:
	}
	return bytes
}
