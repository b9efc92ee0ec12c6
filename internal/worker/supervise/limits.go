package supervise

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/durationpb"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/cgroup"
	"github.com/allot/allot/internal/worker/gpushare"
	"github.com/allot/allot/internal/worker/headroom"
	"github.com/allot/allot/internal/worker/meter"
)

const (
	// A brief task is never sampled. Samples grow rarer with a task's age, and with their cost.
	firstSample          = 50 * time.Millisecond
	watchPause, maxPause = 200 * time.Millisecond, 2 * time.Second
	meterPause           = time.Second
	pausePerCost         = 20
	// Reports of use so far grow rarer with age too.
	maxReportPause = 15 * time.Second
	// shareGrace bounds the grace of an attempt that is ended for taking its neighbour's GPU memory.
	shareGrace = 5 * time.Second
)

// limits keep an attempt within its request, and measure what it uses.
type limits struct {
	asked  confinement
	fence  *allotv1.Fence // nil unless it has a GPU that a driver knows
	cgroup *cgroup.Group  // nil until it is launched
	meter  meter.Meter
	gpus   *gpushare.Watch
	idle   *gpushare.Idleness
	killed bool   // the supervisor killed it for exceeding its memory
	excess string // why the supervisor killed it, if that was for using up something else

	sampler    *time.Timer
	sampled    chan sample
	sampledAt  time.Duration // the attempt's age at the last sample
	reportedAt time.Duration // the attempt's age at the last report of its use; zero before the first
}

// sample is what the supervisor needs to know from one measurement of an attempt's processes.
type sample struct {
	cost   time.Duration
	groups []int // their process groups
}

// newLimits begins to sample an attempt. Each sample also reads its reports, which so need no timer or
// thread of their own.
func newLimits(launch *wire.Launch, reports *reports) *limits {
	l := &limits{
		asked:   confinementOf(launch),
		gpus:    gpushare.NewWatch(launch),
		idle:    gpushare.NewIdleness(launch),
		sampled: make(chan sample, 1),
	}
	if launch.GetLimits().GetGpuShare() > 0 {
		l.fence = launch.GetFence().GetStatus()
	}
	l.sampler = time.AfterFunc(firstSample, func() {
		began := time.Now()
		groups := groupsOf(l.meter.Sample())
		cost := time.Since(began)
		reports.poll()
		l.sampled <- sample{cost, groups}
	})
	return l
}

func (l *limits) watchesMemory() bool { return l.asked.Memory > 0 && !l.cgroup.LimitsMemory() }

// enforceLimits acts on a sample and schedules the next. It returns the attempt's use so far if a
// report is due.
func (a *attempt) enforceLimits(cost time.Duration) *allotv1.Use {
	l, age := a.limits, time.Since(a.began)
	l.sampledAt = age
	pause := meterPause
	if l.watchesMemory() {
		pause = watchPause
	}
	l.sampler.Reset(min(max(min(age, pause), pausePerCost*cost), maxPause))
	if l.watchesMemory() && l.meter.Seen() > l.asked.Memory || l.cgroup.LimitsMemory() && l.cgroup.Killed() == cgroup.AtLimit {
		a.killForMemory()
	}
	if l.cgroup.OutOfPids() {
		a.killForExcess(fmt.Sprintf("it was killed for reaching %d processes and threads, the most that one task may have on this node", l.cgroup.Pids))
	}
	if changed := a.listen(); !changed && age < l.reportedAt+min(l.reportedAt, maxReportPause) {
		return nil
	}
	l.reportedAt = age
	return a.useSoFar()
}

// observeGPUs acts on a sample of the node's cards. It returns the attempt's use so far if that has led
// to a warning, or shows that it is no longer idle.
func (a *attempt) observeGPUs(readings []*wire.GPUReading) *allotv1.Use {
	warning, ending := a.limits.gpus.Observe(readings, time.Since(a.began))
	if ending != "" {
		a.stop(wire.Ending_ENDING_OVER_LIMIT, ending)
		a.hurry(shareGrace)
	}
	resumed := !a.images.starting && a.limits.idle.Observe(readings, time.Since(a.began)) // waiting for an image is no idleness
	if warning != "" {
		a.output.printNote(warning)
	} else if !resumed {
		return nil
	}
	return a.useSoFar()
}

// warnOfIdleness passes on the server's warning, and returns the attempt's use so far, which has it too.
func (a *attempt) warnOfIdleness(text string) *allotv1.Use {
	if a.limits.idle.Warn(text) {
		a.output.printNote("warning: " + text)
	}
	return a.useSoFar()
}

// killForMemory kills the attempt without a grace, as the kernel would. completeResult writes the note,
// once the final peak is known.
func (a *attempt) killForMemory() {
	if a.killer == nil {
		a.limits.killed, a.killer = true, terminate(a.pid, 0)
	}
	a.hurry(0)
}

// killForExcess gives no grace to an attempt that is using up its node, since its
// neighbours suffer meanwhile. One that is already being ended keeps its ending.
func (a *attempt) killForExcess(why string) {
	if a.killer == nil {
		a.limits.excess, a.killer = why, terminate(a.pid, 0)
	}
	a.hurry(0)
}

// hurry shortens the grace of an attempt that is being ended, for whatever reason.
func (a *attempt) hurry(grace time.Duration) {
	a.killer.hurry(grace)
	a.alarm.Reset(0)
}

func (l *limits) peak() resource.MiB {
	switch {
	case !l.cgroup.LimitsMemory():
		return l.meter.Peak()
	case l.cgroup.Killed() == cgroup.AtLimit:
		return l.asked.Memory
	}
	return min(l.meter.Peak(), l.asked.Memory)
}

func (a *attempt) use() *allotv1.Use {
	l := a.limits
	use := &allotv1.Use{CpuTime: durationpb.New(l.meter.CPUTime()), PeakMemoryMib: int64(l.peak()), Cpus: allotv1.Enforcement_ENFORCEMENT_ADVISORY}
	use.Pull = a.images.status
	if l.cgroup.WeighsCPUs() {
		use.Cpus = allotv1.Enforcement_ENFORCEMENT_ENFORCED
	}
	if l.cgroup.LimitsMemory() {
		use.Memory = allotv1.Enforcement_ENFORCEMENT_ENFORCED
	} else if l.watchesMemory() {
		use.Memory = allotv1.Enforcement_ENFORCEMENT_WATCHED
	}
	use.Fence = l.fence
	l.gpus.Report(use, time.Since(a.began))
	l.idle.Report(use)
	return use
}

// useSoFar adds the age that the CPU time belongs to, since a report stands for a while.
func (a *attempt) useSoFar() *allotv1.Use {
	use := a.use()
	use.Age = durationpb.New(a.limits.sampledAt)
	a.limits.idle.ReportPresent(use, time.Since(a.began))
	return use
}

// completeResult adds the use, and any limit that ended it, to the result of an attempt whose processes
// are gone. It reports whether the cgroup can be used for another attempt.
func (a *attempt) completeResult() (reusable bool) {
	l, result := a.limits, a.result
	brief := l.sampler.Stop() && l.reportedAt == 0
	if a.pid == 0 {
		return false
	}
	result.Use = a.use()
	peak := resource.MiB(result.Use.PeakMemoryMib)
	exited := result.Ending == wire.Ending_ENDING_EXITED
	switch {
	// A cgroup of version 1 kills only one process, and a script may have gone on without it.
	case l.killed || exited && l.asked.Memory > 0 && l.cgroup.Killed() == cgroup.AtLimit:
		result.ExitCode = new(int32(job.ExitKilled))
		a.conclude(wire.Ending_ENDING_OVER_LIMIT, fmt.Sprintf(
			"it ran out of memory and was killed: its peak was %s, and it asked for %s; ask for more with --memory", peak, l.asked.Memory))
	case l.excess != "":
		result.ExitCode = new(int32(job.ExitKilled))
		a.conclude(wire.Ending_ENDING_OVER_LIMIT, l.excess)
	case exited && result.GetExitCode() != 0 && l.cgroup.Killed() == cgroup.Shortage:
		a.conclude(wire.Ending_ENDING_EXITED, fmt.Sprintf("the node ran out of memory, and the kernel killed a process of the task; its peak was %s", peak))
	}
	return brief && a.killer == nil && l.asked.Memory == 0 && result.GetExitCode() == 0
}

// report tells the worker of the running attempt's use, unless that is nil.
func (s *supervisor) report(use *allotv1.Use) {
	if use != nil && s.worker != nil && !s.worker.backedUp() {
		s.tell(&wire.Status{Running: s.attempt.id, Use: use, SilentFor: s.attempt.silence.toWire()})
	}
}

// blockingThreads is how many of a supervisor's goroutines may be in a system call at
// once: its own, the reaper, the meter, two pumps and the poller.
const blockingThreads = 6

// sparePids prepares for a task that takes every pid that it can. The supervisor makes
// its own threads beforehand. It also lowers RLIMIT_NPROC a little, for its tasks to
// inherit, which keeps the last pids for the worker where there is no cgroup.
func sparePids() {
	headroom.ReserveThreads(blockingThreads)
	var limit unix.Rlimit
	if most := headroom.NewGauge().UserPidLimit(); most > 0 && unix.Getrlimit(unix.RLIMIT_NPROC, &limit) == nil {
		limit.Cur = uint64(most - most/32)
		_ = unix.Setrlimit(unix.RLIMIT_NPROC, &limit) // anyone may lower a limit
	}
}

// pidsPerAttempt returns the limit on pids for an attempt's cgroup. It leaves a quarter of the node's
// pids to the other attempts.
func pidsPerAttempt() int64 {
	most := headroom.NewGauge().PidLimit()
	return most - most/4
}
