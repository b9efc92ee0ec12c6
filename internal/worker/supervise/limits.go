package supervise

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/durationpb"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/cgroup"
	"github.com/allot/allot/internal/worker/gpushare"
	"github.com/allot/allot/internal/worker/meter"
)

const (
	// A brief task is never looked at. Looks grow rarer with age, and with their cost.
	firstLook            = 50 * time.Millisecond
	watchPause, maxPause = 200 * time.Millisecond, 2 * time.Second
	meterPause           = time.Second
	pausePerCost         = 20
	// Reports of use so far grow rarer with age too.
	maxReportPause = 15 * time.Second
	// shareGrace bounds the grace of an attempt that holds its neighbour's GPU memory.
	shareGrace = 5 * time.Second

	exitKilled = 128 + int32(unix.SIGKILL)
)

// limits hold an attempt to its request, and measure what it uses.
type limits struct {
	asked  cgroup.Limits
	cage   *cgroup.Group // nil until it is launched
	meter  meter.Meter
	gpus   *gpushare.Watch
	killed bool   // for its memory, by the supervisor
	excess string // why else the supervisor killed it for its use, if it did

	looker     *time.Timer
	looked     chan look
	reportedAt time.Duration // the attempt's age; zero until the first report
}

// look is what the supervisor needs to know of one look at an attempt's processes.
type look struct {
	cost   time.Duration
	groups []int // their process groups
}

func newLimits(launch *wire.Launch) *limits {
	asked := launch.GetLimits()
	l := &limits{
		asked:  cgroup.Limits{CPUs: resource.Amount(asked.GetCpus()), Memory: resource.MiB(asked.GetMemoryMib())},
		gpus:   gpushare.NewWatch(launch),
		looked: make(chan look, 1),
	}
	l.looker = time.AfterFunc(firstLook, func() {
		began := time.Now()
		groups := groupsOf(l.meter.Look())
		l.looked <- look{time.Since(began), groups}
	})
	return l
}

func (l *limits) watchesMemory() bool { return l.asked.Memory > 0 && !l.cage.LimitsMemory() }

// review acts on a look, and returns the attempt's use so far if that is due.
func (a *attempt) review(cost time.Duration) *allotv1.Use {
	l, age := a.limits, time.Since(a.began)
	pause := meterPause
	if l.watchesMemory() {
		pause = watchPause
	}
	l.looker.Reset(min(max(min(age, pause), pausePerCost*cost), maxPause))
	if l.watchesMemory() && l.meter.Seen() > l.asked.Memory || l.cage.LimitsMemory() && l.cage.Killed() == cgroup.AtLimit {
		a.killForMemory()
	}
	if l.cage.OutOfPids() {
		a.killForExcess(fmt.Sprintf("it was killed for reaching %d processes and threads, the most that one task may have on this node", l.cage.Pids))
	}
	if age < l.reportedAt+min(l.reportedAt, maxReportPause) {
		return nil
	}
	l.reportedAt = age
	return a.use()
}

// observeGPUs acts on a look at the node's cards, and returns the attempt's use
// so far if it has been warned.
func (a *attempt) observeGPUs(readings []*wire.GPUReading) *allotv1.Use {
	warning, ending := a.limits.gpus.Observe(readings, time.Since(a.began))
	if ending != "" {
		a.stop(wire.Ending_ENDING_OVER_LIMIT, ending)
		a.hurry(shareGrace)
	}
	if warning == "" {
		return nil
	}
	a.output.remark(warning)
	return a.use()
}

// killForMemory gives no grace, as the kernel gives none. The note waits for the final peak.
func (a *attempt) killForMemory() {
	if a.killer == nil {
		a.limits.killed, a.killer = true, &killer{killAt: time.Now(), pause: firstPause}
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
	case !l.cage.LimitsMemory():
		return l.meter.Peak()
	case l.cage.Killed() == cgroup.AtLimit:
		return l.asked.Memory
	}
	return min(l.meter.Peak(), l.asked.Memory)
}

func (a *attempt) use() *allotv1.Use {
	l := a.limits
	use := &allotv1.Use{CpuTime: durationpb.New(l.meter.CPUTime()), PeakMemoryMib: int64(l.peak()), Cpus: allotv1.Enforcement_ENFORCEMENT_ADVISORY}
	if l.cage.WeighsCPUs() {
		use.Cpus = allotv1.Enforcement_ENFORCEMENT_ENFORCED
	}
	if l.cage.LimitsMemory() {
		use.Memory = allotv1.Enforcement_ENFORCEMENT_ENFORCED
	} else if l.watchesMemory() {
		use.Memory = allotv1.Enforcement_ENFORCEMENT_WATCHED
	}
	l.gpus.Report(use, time.Since(a.began))
	return use
}

// account completes the result of an attempt whose processes are gone. It reports
// whether its cgroup is as good as new.
func (a *attempt) account() (pristine bool) {
	l, result := a.limits, a.result
	brief := l.looker.Stop() && l.reportedAt == 0
	if a.pid == 0 {
		return false
	}
	result.Use = a.use()
	peak := resource.MiB(result.Use.PeakMemoryMib)
	exited := result.Ending == wire.Ending_ENDING_EXITED
	switch {
	// Version 1 kills one process alone, and a script may have gone on without it.
	case l.killed || exited && l.asked.Memory > 0 && l.cage.Killed() == cgroup.AtLimit:
		result.ExitCode = new(exitKilled)
		a.conclude(wire.Ending_ENDING_OVER_LIMIT, fmt.Sprintf(
			"it ran out of memory and was killed: its peak was %s, and it asked for %s; ask for more with --memory", peak, l.asked.Memory))
	case l.excess != "":
		result.ExitCode = new(exitKilled)
		a.conclude(wire.Ending_ENDING_OVER_LIMIT, l.excess)
	case exited && result.GetExitCode() != 0 && l.cage.Killed() == cgroup.Shortage:
		a.conclude(wire.Ending_ENDING_EXITED, fmt.Sprintf("the node ran out of memory, and the kernel killed a process of the task; its peak was %s", peak))
	}
	return brief && a.killer == nil && l.asked.Memory == 0 && result.GetExitCode() == 0
}

// report tells the worker of the running attempt's use, unless that is nil.
func (s *supervisor) report(use *allotv1.Use) {
	if use != nil && s.worker != nil && !s.worker.backedUp() {
		s.tell(&wire.Status{Running: s.attempt.id, Use: use})
	}
}
