package supervise

import (
	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/worker/meter"
)

// maxCovered bounds the descriptors that a task with many process groups costs.
const maxCovered = 256

// deadman is a dead man's switch. It has the kernel kill an attempt's process groups at the moment that
// the supervisor dies, even if no worker is left to clean up.
//
// The supervisor holds both ends of a pipe for each group, with the group as their owner and SIGKILL as
// their signal (see F_SETSIG in fcntl(2)). When it dies, one end closes, and the kernel signals the
// owner of the other. That takes no privilege and no process, and the task sees nothing of it. The
// kernel remembers the group itself and not its number, so an unrelated process that gets that number
// later is safe.
type deadman struct {
	pipes [][2]int
	armed int // how many of the pipes, from the first on, have an owner
}

// cover replaces the process groups to kill. If there are too many, it takes the first ones.
func (d *deadman) cover(groups ...int) {
	groups = groups[:min(len(groups), maxCovered)]
	for len(d.pipes) < len(groups) {
		pipe, err := killingPipe()
		if err != nil { // the next sample tries again
			groups = groups[:len(d.pipes)]
			break
		}
		d.pipes = append(d.pipes, pipe)
	}
	for i, group := range groups {
		aim(d.pipes[i], group)
	}
	for i := len(groups); i < d.armed; i++ {
		aim(d.pipes[i], 0)
	}
	d.armed = len(groups)
}

// aim makes a process group the owner of a pipe's ends, or nobody if it is zero.
func aim(pipe [2]int, group int) {
	for _, fd := range pipe {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETOWN, -group) // the group may have gone
	}
}

// groupsOf lists the process groups of a family, those of parents first.
func groupsOf(family meter.Family) (groups []int) {
	seen := map[int]bool{}
	for _, pid := range family {
		if group, err := unix.Getpgid(pid); err == nil && !seen[group] {
			groups, seen[group] = append(groups, group), true
		}
	}
	return groups
}
