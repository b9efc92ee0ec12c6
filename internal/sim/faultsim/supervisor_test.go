package faultsim

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/wire"
)

const (
	exitTime      = 300 * ms // the most that SIGKILL takes
	barrierRounds = 2
)

// process is all that an attempt runs, as the simulation knows it.
type process struct {
	record      state.AttemptRecord // as it was on disk at its start
	cpus        resource.Amount
	gpus        [maxGPUs]resource.Amount
	exclusive   bool // it must never run beside another attempt of its task
	port        int32
	calls       int32 // of the barrier
	paused      bool
	succeeded   bool
	interrupted bool // by a shutdown
}

// supervisor does what package supervise promises, for one attempt.
type supervisor struct {
	actor

	w                     *world
	host                  *host
	id                    int64
	order                 *wire.Order
	leaseEnd, leaseLength time.Duration
	leaving               bool     // it has had SIGTERM, or its worker has been away for a lease
	onResume              []func() // what its process would have done while paused
	process               *process
	port                  int32 // if it chose one
	call                  *wire.BarrierCall
	callTold              bool
	killed                bool         // its processes have had SIGKILL
	ending                *wire.Result // once it is being ended
	result                *wire.Result // once its processes are gone
}

func (h *host) supervise(order *wire.Order, leaseEnd, leaseLength time.Duration) {
	w := h.w
	s := &supervisor{actor: actor{name: h.name, clock: h.clock}, w: w, host: h, id: order.Attempt, order: order, leaseEnd: leaseEnd, leaseLength: leaseLength}
	h.supervisors = append(h.supervisors, s)
	if order.Launch.StopOnDisconnect && h.uptime() >= leaseEnd && w.plant != unfencedLeases {
		w.counts[lateLaunches]++
		s.finish(&wire.Result{Ending: wire.Ending_ENDING_ABANDONED})
		return
	}
	s.spawn()
	s.watchLease()
	if order.TimeLimit != nil {
		s.afterRunning(order.TimeLimit.AsDuration(), func() { s.end(wire.Ending_ENDING_TIMED_OUT, nil) })
	}
	if meeting := order.Launch.Rendezvous; meeting == nil {
		s.work()
	} else {
		s.process.port = meeting.Port
		if meeting.Port == 0 {
			s.port = int32(1024 + s.id%60_000)
			s.process.port = s.port
		}
		s.tell()
		s.arrive()
	}
}

func (s *supervisor) spawn() {
	w, launch := s.w, s.order.Launch
	record := w.auditLaunch(s.host, s.order)
	stage := w.stageOf(&record)
	request := stage.RoleOf(record.Ordinal).Resources
	p := &process{record: record, cpus: request.CPUs, exclusive: stage.Fenced()}
	for _, d := range launch.Devices {
		p.gpus[expect.Value(strconv.Atoi(d.Address))] += min(request.Device(resource.GPU), resource.One)
	}
	s.process, w.processes[record.ID], s.host.processes = p, p, append(s.host.processes, p)
	w.logf(s.name, "attempt %d begins: task %v, GPUs %v, exclusive %t", s.id, taskOf(&record), p.gpus, p.exclusive)
}

func (s *supervisor) work() {
	w := s.w
	s.afterRunning(oneOf(w, w.between(0, 20*ms), w.leases(0.5), w.leases(0.5), w.leases(6)), func() {
		s.end(wire.Ending_ENDING_EXITED, new(oneOf[int32](w, 0, 0, 0, 0, 0, 0, 0, 1)))
	})
}

func barrierValue(id job.AttemptID, call int32) string { return fmt.Sprint(id, " ", call) }

// arrive calls the barrier, and in time gives up.
func (s *supervisor) arrive() {
	w := s.w
	s.afterRunning(w.leases(0.1), func() {
		if s.ending != nil {
			return
		}
		s.process.calls++
		call := &wire.BarrierCall{Attempt: s.id, Call: s.process.calls, Value: barrierValue(job.AttemptID(s.id), s.process.calls)}
		s.call, s.callTold = call, false
		s.tell()
		s.afterRunning(w.leases(4), func() {
			if s.call == call {
				w.counts[barriersWithdrawn]++
				s.call, s.callTold = &wire.BarrierCall{Attempt: s.id, Call: call.Call, Withdrawn: true}, false
				s.tell()
			}
		})
	})
}

func (s *supervisor) answer(answer *wire.BarrierAnswer) {
	if s.process != nil && s.process.paused {
		s.onResume = append(s.onResume, func() { s.answer(answer) })
		return
	}
	if s.call == nil || s.call.Call != answer.Call {
		return
	}
	s.call = nil
	if answer.Failure != "" {
		s.end(wire.Ending_ENDING_EXITED, new(int32(1)))
		return
	}
	s.w.auditBarrier(s.process, answer)
	if s.process.calls < barrierRounds {
		s.arrive()
	} else {
		s.work()
	}
}

func (s *supervisor) amend(order *wire.Order) {
	if order.Launch == nil {
		s.order.Grace = order.Grace
		s.end(wire.Ending_ENDING_STOPPED, nil)
	}
}

// orphan gives the next worker a lease in which to come.
func (s *supervisor) orphan() {
	s.w.after(&s.actor, s.w.config.Lease, func() {
		if s.host.node == nil {
			s.leaving = true
			s.end(wire.Ending_ENDING_ABANDONED, nil)
		}
	})
}

// end sends SIGTERM, which the processes may ignore, and SIGKILL after the grace.
func (s *supervisor) end(ending wire.Ending, exitCode *int32) {
	w := s.w
	if s.result != nil {
		return
	}
	if s.ending == nil {
		s.ending = &wire.Result{Ending: ending, ExitCode: exitCode}
		s.process.succeeded = exitCode != nil && *exitCode == 0
	}
	lingers := w.between(0, exitTime)
	if w.chance(0.3) {
		lingers += s.order.Grace.AsDuration()
	}
	if s.order.Grace.AsDuration() == 0 || s.process.paused && s.leaving {
		s.sigkill()
	} else {
		s.afterRunning(lingers, s.reap)
	}
}

// sigkill leaves the processes only to exit.
func (s *supervisor) sigkill() {
	s.killed, s.process.paused = true, true
	s.w.after(&s.actor, s.w.between(0, exitTime), s.reap)
}

func (s *supervisor) reap() {
	if s.result == nil {
		s.sweep()
		s.finish(s.ending)
	}
}

// sweep removes the attempt's processes.
func (s *supervisor) sweep() {
	if at := slices.Index(s.host.processes, s.process); at >= 0 {
		s.w.logf(s.name, "attempt %d is gone", s.id)
		s.host.processes = slices.Delete(s.host.processes, at, at+1)
	}
}

func (s *supervisor) finish(result *wire.Result) {
	result.Attempt, s.result, s.call = s.id, result, nil
	s.tell()
}

func (s *supervisor) forget() {
	s.host.supervisors = slices.DeleteFunc(s.host.supervisors, func(other *supervisor) bool { return other == s })
}

// tell has the worker, if there is one, soon read what is new.
func (s *supervisor) tell() {
	if n := s.host.node; n != nil {
		s.w.after(&n.actor, s.w.between(0, 2*ms), func() {
			if !s.dead && n.reconciler.Knows(job.AttemptID(s.id)) {
				n.observe(s.status(false))
			}
		})
	}
}

func (s *supervisor) status(full bool) *wire.Status {
	if s.result != nil {
		return &wire.Status{Ended: []*wire.Ended{{Result: s.result, Port: s.port}}}
	}
	status := &wire.Status{Running: s.id, Port: s.port}
	if full || !s.callTold {
		status.Call, s.callTold = s.call, true
	}
	return status
}

// kill ends the supervisor, and the kernel then kills its processes. They hold their devices
// until a worker has seen them go.
func (s *supervisor) kill() {
	s.w.logf(s.name, "the supervisor of attempt %d is killed", s.id)
	s.dead = true
	if s.process != nil {
		s.process.paused = true
	}
	if n := s.host.node; n != nil {
		s.w.after(&n.actor, s.w.between(0, exitTime), func() {
			s.sweep()
			if n.reconciler.Knows(job.AttemptID(s.id)) {
				n.observe(&wire.Status{Ended: []*wire.Ended{{Result: &wire.Result{Attempt: s.id, Ending: wire.Ending_ENDING_ABANDONED}}}})
			}
		})
	}
}
