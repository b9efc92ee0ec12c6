// Package meter measures the CPU time and memory of the calling process's descendants.
//
// Memory is what they hold for themselves: anonymous and shared memory, in RAM or in
// swap, with each page counted once. Files that they read or map are left out, since
// the kernel takes those back before it kills.
package meter

import (
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/worker/proc"
)

// kib is a size in the unit of /proc.
type kib int64

func (k kib) roundUp() resource.MiB { return resource.MiB((k + 1023) >> 10) }

// Meter adds up what one attempt uses. It is safe for concurrent use.
type Meter struct {
	mu      sync.Mutex
	reaped  time.Duration // the CPU time of the processes that have been waited for
	seen    time.Duration // the CPU time of all processes at the last sample
	peak    kib           // the most memory that all held together at any sample
	largest kib           // the most that one process had resident, which the kernel tracks between samples too
	mapped  kib           // the most resident memory of one process that was seen to be files
}

// Reaped takes in what wait4(2) says of a child, which includes the processes that the child waited
// for.
func (m *Meter) Reaped(usage *unix.Rusage) {
	resident := kib(usage.Maxrss)
	own := isOwn(resident)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reaped += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	if own {
		m.largest = max(m.largest, resident)
	}
}

var starter struct {
	sync.Mutex
	peak kib
}

// isOwn reports whether a child's peak memory is its own. A child starts out with the peak of the
// process that started it, so only a higher one says anything.
func isOwn(resident kib) bool {
	const slack = 2 << 10 // the kernel's counts are loose
	starter.Lock()
	defer starter.Unlock()
	if resident > starter.peak+slack {
		starter.peak = size(proc.Read(os.Getpid(), "status"), "VmHWM:")
	}
	return resident > starter.peak+slack
}

// Sample measures the living descendants, and returns them. It may block for as long as one of them is
// stuck.
func (m *Meter) Sample() Family {
	m.mu.Lock()
	cpu, peak := m.reaped, m.peak
	m.mu.Unlock()

	var held, mapped kib
	pids := Descendants(os.Getpid())
	for _, pid := range pids {
		status := proc.Read(pid, "status")
		held += private(status)
		mapped = max(mapped, size(status, "RssFile:"))
		stat, _ := proc.ReadStat(pid)
		cpu += stat.CPUTime
	}
	if len(pids) > 1 && held > peak {
		// That sum counts a shared page once for each process. The exact sum is costly, and still counts
		// memory twice while a child of vfork uses its parent's.
		held = min(held, proportional(pids))
		if held > peak {
			time.Sleep(vforkTime)
			held = min(held, proportional(Descendants(os.Getpid())))
		}
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	m.seen, m.peak, m.mapped = cpu, max(m.peak, held), max(m.mapped, mapped)
	return pids
}

const vforkTime = 20 * time.Millisecond

// Seen returns the most memory that any sample has found.
func (m *Meter) Seen() resource.MiB {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.peak.roundUp()
}

// Peak returns Seen, or more if the kernel reported more for a process that has ended. It is zero for
// an attempt that was too brief to be sampled and too small to show.
func (m *Meter) Peak() resource.MiB {
	m.mu.Lock()
	defer m.mu.Unlock()
	return max(m.peak, m.largest-m.mapped).roundUp()
}

// CPUTime returns user and system time, as of the last sample or exit.
func (m *Meter) CPUTime() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return max(m.reaped, m.seen)
}
