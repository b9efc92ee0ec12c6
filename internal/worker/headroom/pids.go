package headroom

import (
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/worker/cgroup"
	"github.com/allot/allot/internal/worker/proc"
)

// Pids returns the level of processes and threads that has the least room.
func (g Gauge) Pids() Level {
	tightest := Level{Used: g.threads(), Limit: g.machinePids()}
	// No user has more threads than the machine, whose count is far cheaper to read. So the user's own are
	// counted only if that bound looks tight.
	if user := (Level{Used: tightest.Used, Limit: userPids()}); os.Getuid() != 0 && user.tighter(tightest) {
		if user.Below(2) {
			user.Used = g.threadsOf(os.Getuid())
		}
		if user.tighter(tightest) {
			tightest = user
		}
	}
	for _, dir := range g.pidsGroups {
		if limit := number(dir, "pids.max"); limit > 0 {
			if level := (Level{Used: number(dir, "pids.current"), Limit: limit}); level.tighter(tightest) {
				tightest = level
			}
		}
	}
	return tightest
}

// PidLimit returns the lowest limit on processes and threads, whatever is in use. Zero is none.
func (g Gauge) PidLimit() int64 {
	limit := g.UserPidLimit()
	for _, dir := range g.pidsGroups {
		limit = cgroup.Tighter(limit, number(dir, "pids.max"))
	}
	return limit
}

// UserPidLimit is PidLimit without the cgroups: the most that one user could have on the machine.
func (g Gauge) UserPidLimit() int64 { return cgroup.Tighter(g.machinePids(), userPids()) }

func (g Gauge) machinePids() int64 {
	return cgroup.Tighter(number(g.procDir, "sys/kernel/pid_max"), number(g.procDir, "sys/kernel/threads-max"))
}

// userPids returns RLIMIT_NPROC, which binds every user but root.
func userPids() int64 {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NPROC, &limit) != nil || limit.Cur > math.MaxInt32 {
		return 0
	}
	return int64(limit.Cur)
}

// threads counts the machine's threads, which loadavg gives as in "0.1 0.2 0.3 RUNNING/ALL 456".
func (g Gauge) threads() int64 {
	_, rest, _ := strings.Cut(proc.ReadFile(g.procDir, "loadavg"), "/")
	return proc.Number(rest)
}

func (g Gauge) threadsOf(uid int) (total int64) {
	const dots = 2                  // a folder has one link for each folder in it, and two more
	pids, _ := proc.List(g.procDir) // without them nothing is known to be in use
	for _, pid := range pids {
		var threads unix.Stat_t
		if unix.Stat(filepath.Join(g.procDir, strconv.Itoa(pid), "task"), &threads) == nil && int(threads.Uid) == uid {
			total += int64(threads.Nlink) - dots
		}
	}
	return total
}

// ReserveThreads has Go's runtime make n threads now, which it keeps. The runtime
// crashes if it needs one more while a task has taken every pid.
func ReserveThreads(n int) {
	var locked, done sync.WaitGroup
	locked.Add(n)
	for range n {
		done.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		})
	}
	done.Wait()
}
