package headroom

import "github.com/allot/allot/internal/worker/proc"

// Memory is a level in bytes. Cached files count as free, since the kernel takes them back before it
// kills anything. So does swap that may be used.
type Memory struct {
	Level

	// Fatal is set if at the limit the kernel kills the calling process along with its victim. Kubernetes
	// arranges that for a container, with memory.oom.group.
	Fatal bool
}

// Memory returns the level with the least room.
func (g Gauge) Memory() Memory {
	const kib = 1 << 10
	meminfo := proc.ReadFile(g.procDir, "meminfo")
	total := proc.Sum(meminfo, "MemTotal:", "SwapTotal:") * kib
	freeSwap := proc.Sum(meminfo, "SwapFree:") * kib
	tightest := Memory{Level: Level{Used: total - proc.Sum(meminfo, "MemAvailable:")*kib - freeSwap, Limit: total}}

	fatal := false
	for _, dir := range g.memoryGroups {
		fatal = fatal || number(dir, "memory.oom.group") == 1
		if level := groupMemory(dir, total, freeSwap); level.tighter(tightest.Level) {
			tightest = Memory{level, fatal}
		}
	}
	return tightest
}

// Kills counts the processes that the kernel has killed for memory, on the whole machine.
func (g Gauge) Kills() int64 { return proc.Sum(proc.ReadFile(g.procDir, "vmstat"), "oom_kill") }

// groupMemory returns the level of a cgroup of either version. A limit beyond the machine's total
// counts as none.
func groupMemory(dir string, total, freeSwap int64) Level {
	if limit := number(dir, "memory.max"); 0 < limit && limit < total {
		cached := proc.Sum(proc.ReadFile(dir, "memory.stat"), "active_file", "inactive_file", "slab_reclaimable")
		swapped := number(dir, "memory.swap.current")
		swap := swapped + freeSwap
		if most := proc.ReadFile(dir, "memory.swap.max"); most != "" && most != "max\n" {
			swap = min(swap, proc.Number(most))
		}
		return Level{Used: number(dir, "memory.current") - cached + swapped, Limit: limit + swap}
	}
	if limit := number(dir, "memory.limit_in_bytes"); 0 < limit && limit < total {
		cached := proc.Sum(proc.ReadFile(dir, "memory.stat"), "total_active_file", "total_inactive_file")
		return Level{Used: number(dir, "memory.usage_in_bytes") - cached, Limit: limit}
	}
	return Level{}
}
