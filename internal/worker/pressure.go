package worker

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/headroom"
	"github.com/allot/allot/internal/worker/meter"
	"github.com/allot/allot/internal/worker/proc"
)

// Each threshold is reached when less than one nth of a limit is free. See [headroom.Level.Below].
const (
	pidsShort   = 8  // the node takes no more work
	pidsOut     = 16 // an attempt is ended
	memoryShort = 2  // the attempts are measured
	memoryOut   = 16 // an attempt is ended, if the kernel would otherwise kill them all
)

const (
	// maxMargin bounds the memory that is kept free below a limit at which the kernel would kill the
	// worker too.
	maxMargin = 512 << 20
	// fillRate is how many bytes a task is taken to fill in a millisecond, at most.
	fillRate = 4 << 20

	// The pause between checks gets shorter as memory runs out.
	shortestPause, busyPause, idlePause = 10 * time.Millisecond, 250 * time.Millisecond, 5 * time.Second
	// remeasureAfter is how long a choice of victim stands while the level is steady.
	remeasureAfter = 10 * time.Second
	// dyingTime is how long an attempt that was ended may take to give back what it holds.
	dyingTime = 5 * time.Second

	// firstVictim is the oom_score_adj of a process that the kernel kills before any other.
	firstVictim = "1000\n"
)

// pressure makes sure that when a node runs out of pids or memory, the attempt that took them is the
// one to be killed. Its methods are called without the node's lock.
type pressure struct {
	*fitness

	measuredAt time.Time
	mostFree   int64 // the most memory that has been free since measuredAt
	marked     bool  // some attempt may be marked as the kernel's first victim

	ending  job.AttemptID // the attempt that it last ended
	endedAt time.Time
}

// usage is how much one attempt uses, and how much it asked for, of something that is running out.
type usage struct {
	attempt job.AttemptID
	family  meter.Family
	used    int64
	asked   int64
}

// watch checks the node's pids and memory until ctx ends.
func (p *pressure) watch(ctx context.Context) {
	for going := true; going; {
		pids := p.gauge.Pids()
		p.checkPids(pids)
		if !p.busy() {
			pause := idlePause
			if pids.Below(pidsShort) {
				pause = busyPause
			}
			going = waitFor(ctx, p.started, pause)
			continue
		}
		if pids.Below(pidsOut) {
			p.relievePids(pids)
		}
		memory := p.gauge.Memory()
		p.relieveMemory(memory)
		least := shortestPause
		if !memory.Fatal {
			least *= 5 // only the kernel's choice of victim is at stake, and a node may stay nearly full for days
		}
		going = pace.Sleep(ctx, min(max(time.Duration(memory.Free()/fillRate)*time.Millisecond, least), busyPause))
	}
}

func (p *pressure) busy() bool {
	p.node.mu.Lock()
	defer p.node.mu.Unlock()
	return len(p.node.supervisors.live) > len(p.node.supervisors.idle)
}

func (p *pressure) relievePids(level headroom.Level) {
	if p.awaitsAnEnd() {
		return
	}
	usages := p.measure(func(family meter.Family, _ *wire.Limits) (used, asked int64) { return family.Threads(), 0 })
	if culprit := blame(usages, level); culprit != nil {
		p.end(culprit.attempt, fmt.Sprintf(
			"it was killed for having %d processes and threads, when its node was running out of its %d", culprit.used, level.Limit))
	}
}

// relieveMemory tells the kernel which attempt to kill first, and leaves the killing to it, since only
// the kernel knows when memory has truly run out. Where the kernel would kill the worker and every task
// together, relieveMemory itself ends that attempt a little earlier.
func (p *pressure) relieveMemory(memory headroom.Memory) {
	free := memory.Free()
	p.mostFree = max(p.mostFree, free)
	urgent := memory.Fatal && memory.Below(memoryOut) && free < maxMargin
	short := memory.Below(memoryShort)
	// Measuring is costly, so it waits until a quarter of the free memory has gone or some time has
	// passed.
	age := time.Since(p.measuredAt)
	due := free < p.mostFree-p.mostFree/4 || age > remeasureAfter || urgent && age > busyPause
	if !due || !short && !p.marked || p.awaitsAnEnd() {
		return
	}
	usages := p.measure(func(family meter.Family, limits *wire.Limits) (used, asked int64) {
		used = family.Memory().Bytes()
		if limits == nil { // an adopted supervisor of an earlier release does not report them
			return used, used
		}
		return used, resource.MiB(limits.MemoryMib).Bytes()
	})
	p.measuredAt, p.mostFree = time.Now(), free
	var culprit *usage
	if short {
		culprit = blame(usages, memory.Level)
	}
	if urgent && culprit != nil {
		p.end(culprit.attempt, fmt.Sprintf("it was killed for holding %s, when its node was running out of its %s of memory; ask for more with --memory",
			resource.MiB(culprit.used>>20), resource.MiB(memory.Limit>>20)))
		return
	}
	p.choose(culprit)
	for i := range usages {
		mark(usages[i].family, &usages[i] == culprit)
	}
}

// choose records which attempt is about to be marked as the kernel's first victim. culprit may be nil.
func (p *pressure) choose(culprit *usage) {
	p.marked = culprit != nil
	kills := p.gauge.Kills()
	p.node.mu.Lock()
	defer p.node.mu.Unlock()
	if culprit != nil && culprit.attempt != p.victim.attempt {
		p.victim = victim{culprit.attempt, kills}
	}
}

// victim is the attempt that was last made the kernel's first choice.
type victim struct {
	attempt job.AttemptID
	kills   int64 // how many processes the kernel had killed for memory by then
}

// explain adds the likely cause to the result of a victim that the kernel has killed. Its supervisor
// can know that cause only if it has a cgroup.
func (v victim) explain(result *wire.Result, gauge headroom.Gauge) {
	if result.GetAttempt() == int64(v.attempt) && result.GetExitCode() == job.ExitKilled && result.Note == "" && gauge.Kills() > v.kills {
		result.Note = "the node ran out of memory, and the kernel killed the task, which was furthest beyond its request; ask for more with --memory"
	}
}

// blame returns the attempt that is furthest beyond what it asked for. It returns nil
// if ending that would hardly help, or if the shortage is the work of other programs.
func blame(usages []usage, level headroom.Level) (culprit *usage) {
	var worst, excess, largest int64
	foreign := level.Used
	for i, h := range usages {
		over := max(h.used-h.asked, 0)
		if over > worst {
			culprit, worst = &usages[i], over
		}
		excess, largest, foreign = excess+over, max(largest, h.used), foreign-h.used
	}
	const negligible = 32
	if excess < level.Limit/negligible || foreign > max(excess, largest) {
		return nil
	}
	return culprit
}

// measure returns the usage of each running attempt.
func (p *pressure) measure(amounts func(meter.Family, *wire.Limits) (used, asked int64)) (usages []usage) {
	var busy []supervisor
	p.node.mu.Lock()
	for s := range p.node.supervisors.live {
		if s.running != 0 && s.pid != 0 {
			busy = append(busy, *s)
		}
	}
	p.node.mu.Unlock()
	for _, s := range busy {
		h := usage{attempt: s.running, family: meter.Descendants(s.pid)}
		h.used, h.asked = amounts(h.family, s.limits)
		usages = append(usages, h)
	}
	return usages
}

func (p *pressure) end(id job.AttemptID, why string) {
	p.ending, p.endedAt = id, time.Now()
	p.node.log.Warn("an attempt is being ended", "attempt", id, "reason", why)
	p.node.mu.Lock()
	defer p.node.mu.Unlock()
	p.node.supervisors.sendTo(id, &wire.Directive{Excess: &wire.Excess{Attempt: int64(id), Note: why}})
}

// awaitsAnEnd reports whether an attempt that was just ended is still dying. What it frees may be
// enough, so no second one is ended meanwhile.
func (p *pressure) awaitsAnEnd() bool {
	p.node.mu.Lock()
	defer p.node.mu.Unlock()
	return p.node.supervisors.runner(p.ending) != nil && time.Since(p.endedAt) < dyingTime
}

// mark makes some processes the kernel's first victims, or undoes that. Their children inherit the
// mark.
func mark(family meter.Family, victim bool) {
	usual := proc.ReadFile("/proc/self/oom_score_adj") // the value with which tasks start
	for _, pid := range family {
		path := fmt.Sprintf("/proc/%d/oom_score_adj", pid)
		// The process may have gone, or be another user's.
		if victim {
			_ = os.WriteFile(path, []byte(firstVictim), 0)
		} else if proc.ReadFile(path) == firstVictim {
			_ = os.WriteFile(path, []byte(usual), 0)
		}
	}
}
