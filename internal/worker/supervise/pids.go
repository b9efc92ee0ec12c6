package supervise

import (
	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/worker/headroom"
)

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
