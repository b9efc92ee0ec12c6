package supervise

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"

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

// Owner returns the supervisor whose task has a process, or zero. pid is as a GPU's driver gives it,
// perhaps from another namespace, so Owner also reports whether its answer is sure.
func Owner(pid int) (id ID, sure bool) {
	if foreignPids() && !usesDriver(pid) {
		return 0, false
	}
	for generations := 0; pid > 1 && generations < maxDepth; generations++ {
		p, exists := readProcess(pid)
		if !exists {
			return 0, false
		}
		// A process that has changed its own mark still descends from one that has it.
		if id := markOf(pid); id != 0 {
			return id, true
		}
		pid = p.Parent
	}
	return 0, true
}

// maxDepth ends a walk up the parents that has become a loop because pids were reused.
const maxDepth = 256

// markOf returns the id of the supervisor whose mark a process has, or zero. The package comment explains marks.
func markOf(pid int) ID {
	_, soft, _ := strings.Cut(proc.Read(pid, "limits"), "Max file locks")
	if mark := ID(proc.Number(soft)); mark>>61 == 1 { // see newID
		return mark
	}
	return 0
}

const amdDriver = "/dev/kfd"

// foreignPids reports whether a GPU's driver may give pids of another namespace. In this one they would
// name other processes, or none.
var foreignPids = sync.OnceValue(func() bool {
	const firstNamespace = 0xEFFFFFFC // PROC_PID_INIT_INO
	var driver, namespace syscall.Stat_t
	present := syscall.Stat("/dev/nvidiactl", &driver) == nil || syscall.Stat(amdDriver, &driver) == nil
	return present && (syscall.Stat("/proc/self/ns/pid", &namespace) != nil || namespace.Ino != firstNamespace)
})

func usesDriver(pid int) bool {
	fds, _ := proc.List(fmt.Sprintf("/proc/%d/fd", pid)) // it may have gone, or be another user's
	for _, fd := range fds {
		if target, _ := os.Readlink(descriptorLink(pid, fd)); strings.HasPrefix(target, "/dev/nvidia") || target == amdDriver {
			return true
		}
	}
	return false
}
