package supervise

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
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

func markOf(pid int) ID {
	limits, _ := os.ReadFile(fmt.Sprintf("/proc/%d/limits", pid)) // it may have gone
	_, rest, _ := strings.Cut(string(limits), "Max file locks")
	soft, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
	mark, _ := strconv.ParseUint(soft, 10, 64)
	if mark>>61 != 1 { // see newID
		return 0
	}
	return ID(mark)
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
	dir := fmt.Sprintf("/proc/%d/fd/", pid)
	entries, _ := os.ReadDir(dir) // it may have gone, or be another user's
	for _, entry := range entries {
		if target, _ := os.Readlink(dir + entry.Name()); strings.HasPrefix(target, "/dev/nvidia") || target == amdDriver {
			return true
		}
	}
	return false
}
