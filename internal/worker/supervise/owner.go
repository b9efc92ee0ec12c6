package supervise

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"

	"github.com/allot/allot/internal/worker/proc"
)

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
