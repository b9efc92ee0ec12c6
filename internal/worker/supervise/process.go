package supervise

import (
	"fmt"
	"os"
	"slices"

	"github.com/allot/allot/internal/worker/proc"
)

// process is one process of a task, or a candidate for one.
type process proc.Stat

// The kernel's flags of a process, from include/linux/sched.h.
const (
	flagExiting    = 0x04
	flagForkNoExec = 0x40
)

// failing reports whether it has begun to exit with an error, or to die of a signal.
func (p process) failing() bool { return p.Flags&flagExiting != 0 && p.Status != 0 }

// dead reports whether it only waits to be reaped. A zombie's other threads may still run.
func (p process) dead() bool { return (p.State == "Z" || p.State == "X") && p.Threads <= 1 }

func (p process) String() string {
	return fmt.Sprintf("process %d (%q, in state %s)", p.PID, p.Name, p.State)
}

func readProcess(pid int) (_ process, exists bool) {
	stat, exists := proc.ReadStat(pid)
	return process(stat), exists
}

// descends reports whether this process is an ancestor of pid.
func descends(pid int) bool {
	p, ok := readProcess(pid)
	return ok && (isChild(p) || descends(p.Parent))
}

// marked reports whether a process bears a supervisor's mark.
func marked(pid int, id ID) bool { return markOf(pid) == id }

// family calls visit for each process that is a root or descends from one. It begins with the youngest
// and visits as it scans, so that it has a chance to catch a process that keeps moving to a new pid.
func family(root func(process) bool, visit func(process)) error {
	pids, err := proc.List("/proc")

	member := map[int]bool{0: false, os.Getpid(): false}
	var check func(pid int) bool
	check = func(pid int) bool {
		if isMember, judged := member[pid]; judged {
			return isMember
		}
		member[pid] = false
		if p, ok := readProcess(pid); ok && (root(p) || check(p.Parent)) {
			member[pid] = true
			visit(p)
		}
		return member[pid]
	}
	for _, pid := range slices.Backward(pids) {
		check(pid)
	}
	return err
}
