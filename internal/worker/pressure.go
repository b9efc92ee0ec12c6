package worker

import (
	"context"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/headroom"
	"github.com/allot/allot/internal/worker/meter"
)

// Each of these is an n for [headroom.Level.Below].
const (
	pidsShort   = 8  // the node takes no more work
	pidsOut     = 16 // an attempt is ended
	memoryShort = 2  // the attempts are measured
	memoryOut   = 16 // an attempt is ended, if the kernel would end them all
)

const (
	// maxMargin bounds the memory that is left unused for fear of a fatal limit.
	maxMargin = 512 << 20
	// fillRate is how many bytes a task is taken to fill in a millisecond, at most.
	fillRate = 4 << 20

	// Looks come more often as memory runs out.
	shortestPause, busyPause, idlePause = 10 * time.Millisecond, 250 * time.Millisecond, 5 * time.Second
	// remeasureAfter is how long a choice of victim stands while the level is steady.
	remeasureAfter = 10 * time.Second
	// dyingTime is how long an attempt that was ended may take to give back what it holds.
	dyingTime = 5 * time.Second

	// firstVictim is the oom_score_adj of a process that the kernel kills before any other.
	firstVictim = "1000\n"
)

// pressure sees to it that when a node runs out of pids or memory, the attempt that
// took them is the one to suffer. Its methods are called without the node's lock.
type pressure struct {
	*fitness

	measuredAt time.Time
	mostFree   int64 // memory, since then
	marked     bool  // some attempt may be the kernel's first victim

	ending  job.AttemptID // the last that it ended
	endedAt time.Time
}

// holding is how much one attempt has of something that is running out.
type holding struct {
	attempt job.AttemptID
	family  meter.Family
	held    int64
	asked   int64
}

// watch looks at the node until ctx ends.
func (p *pressure) watch(ctx context.Context) {
	for going := true; going; {
		pids := p.gauge.Pids()
		p.judgePids(pids)
		if !p.busy() {
			pause := idlePause
			if pids.Below(pidsShort) {
				pause = busyPause
			}
			going = rest(ctx, p.started, pause)
			continue
		}
		if pids.Below(pidsOut) {
			p.relievePids(pids)
		}
		memory := p.gauge.Memory()
		p.relieveMemory(memory)
		going = rest(ctx, nil, min(max(time.Duration(memory.Free()/fillRate)*time.Millisecond, leastPause(memory)), busyPause))
	}
}

// leastPause is longer where the kernel's choice of victim is all that is at stake,
// since a node may stay nearly full for days.
func leastPause(memory headroom.Memory) time.Duration {
	if memory.Fatal {
		return shortestPause
	}
	return 5 * shortestPause
}

func (p *pressure) busy() bool {
	p.node.mu.Lock()
	defer p.node.mu.Unlock()
	return len(p.node.pool.live) > len(p.node.pool.idle)
}

func (p *pressure) relievePids(level headroom.Level) {
	if p.awaitsAnEnd() {
		return
	}
	holdings := p.measure(func(family meter.Family, _ *wire.Limits) (held, asked int64) { return family.Threads(), 0 })
	if culprit := blame(holdings, level); culprit != nil {
		p.end(culprit.attempt, fmt.Sprintf(
			"it was killed for having %d processes and threads, when its node was running out of its %d", culprit.held, level.Limit))
	}
}

// relieveMemory leaves the killing to the kernel, which alone knows when memory has
// truly run out, and only tells it whom to take. But where the kernel would take the
// worker and every task too, it ends the culprit a little earlier.
func (p *pressure) relieveMemory(memory headroom.Memory) {
	free := memory.Free()
	p.mostFree = max(p.mostFree, free)
	urgent := memory.Fatal && memory.Below(memoryOut) && free < maxMargin
	short := memory.Below(memoryShort)
	// To measure is dear, so it waits until a quarter of what was free has gone, or for some time.
	age := time.Since(p.measuredAt)
	due := free < p.mostFree-p.mostFree/4 || age > remeasureAfter || urgent && age > busyPause
	if !due || !short && !p.marked || p.awaitsAnEnd() {
		return
	}
	holdings := p.measure(func(family meter.Family, limits *wire.Limits) (held, asked int64) {
		held = family.Memory().Bytes()
		if limits == nil { // a supervisor of an earlier release does not say
			return held, held
		}
		return held, resource.MiB(limits.MemoryMib).Bytes()
	})
	p.measuredAt, p.mostFree = time.Now(), free
	var culprit *holding
	if short {
		culprit = blame(holdings, memory.Level)
	}
	if urgent && culprit != nil {
		p.end(culprit.attempt, fmt.Sprintf("it was killed for holding %s, when its node was running out of its %s of memory; ask for more with --memory",
			resource.MiB(culprit.held>>20), resource.MiB(memory.Limit>>20)))
		return
	}
	p.choose(culprit)
	for i := range holdings {
		mark(holdings[i].family, &holdings[i] == culprit)
	}
}

// choose takes note of the attempt that is about to be marked, which may be nil.
func (p *pressure) choose(culprit *holding) {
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
	kills   int64 // the kernel's count at that time
}

// explain gives the victim's failure its likely cause, which a supervisor can know only from a cgroup.
func (v victim) explain(result *wire.Result, gauge headroom.Gauge) {
	const exitKilled = 128 + int32(syscall.SIGKILL)
	if result.GetAttempt() == int64(v.attempt) && result.GetExitCode() == exitKilled && result.Note == "" && gauge.Kills() > v.kills {
		result.Note = "the node ran out of memory, and the kernel killed the task, which was furthest beyond its request; ask for more with --memory"
	}
}

// blame returns the attempt that is furthest beyond what it asked for. It returns nil
// if ending that would hardly help, or if the shortage is the work of other programs.
func blame(holdings []holding, level headroom.Level) (culprit *holding) {
	var worst, excess, largest int64
	foreign := level.Used
	for i, h := range holdings {
		over := max(h.held-h.asked, 0)
		if over > worst {
			culprit, worst = &holdings[i], over
		}
		excess, largest, foreign = excess+over, max(largest, h.held), foreign-h.held
	}
	const negligible = 32
	if excess < level.Limit/negligible || foreign > max(excess, largest) {
		return nil
	}
	return culprit
}

// measure returns a holding for each running attempt.
func (p *pressure) measure(amounts func(meter.Family, *wire.Limits) (held, asked int64)) (holdings []holding) {
	var busy []supervisor
	p.node.mu.Lock()
	for s := range p.node.pool.live {
		if s.running != 0 && s.pid != 0 {
			busy = append(busy, *s)
		}
	}
	p.node.mu.Unlock()
	for _, s := range busy {
		h := holding{attempt: s.running, family: meter.Descendants(s.pid)}
		h.held, h.asked = amounts(h.family, s.limits)
		holdings = append(holdings, h)
	}
	return holdings
}

func (p *pressure) end(id job.AttemptID, why string) {
	p.ending, p.endedAt = id, time.Now()
	p.node.log.Warn("an attempt is being ended", "attempt", id, "reason", why)
	p.node.mu.Lock()
	defer p.node.mu.Unlock()
	p.node.pool.direct(id, &wire.Directive{Excess: &wire.Excess{Attempt: int64(id), Note: why}})
}

// awaitsAnEnd reports whether relief is on its way, so that no second attempt need suffer.
func (p *pressure) awaitsAnEnd() bool {
	p.node.mu.Lock()
	defer p.node.mu.Unlock()
	s := p.node.pool.keepers[p.ending]
	return s != nil && s.running == p.ending && time.Since(p.endedAt) < dyingTime
}

// mark makes a family the kernel's first victim, or else takes that back. Children inherit it.
func mark(family meter.Family, victim bool) {
	usual, _ := os.ReadFile("/proc/self/oom_score_adj") // as tasks are born with it
	for _, pid := range family {
		path := fmt.Sprintf("/proc/%d/oom_score_adj", pid)
		// The process may have gone, or be another user's.
		if victim {
			_ = os.WriteFile(path, []byte(firstVictim), 0)
		} else if now, _ := os.ReadFile(path); string(now) == firstVictim {
			_ = os.WriteFile(path, usual, 0)
		}
	}
}
