package supervise

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/worker/meter"
)

// exit says that the task's first process has exited. alone is set if all the others have too.
type exit struct {
	code  int32
	alone bool
}

// reap waits for every child, reparented ones included, until there is none.
func reap(first int, exits chan<- exit, measured *meter.Meter, execs *execSessions) {
	var code int32
	for options := 0; ; {
		var status unix.WaitStatus
		var usage unix.Rusage
		pid, err := unix.Wait4(-1, &status, options, &usage)
		measured.Reaped(&usage)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			exits <- exit{code, true}
			return
		case pid == 0:
			exits <- exit{code, false}
			options = 0
		case pid == first:
			execs.close()
			code, first, options = exitCode(status), -1, unix.WNOHANG
		default:
			execs.reaped(pid, exitCode(status))
		}
	}
}

func exitCode(status unix.WaitStatus) int32 {
	if status.Signaled() {
		return 128 + int32(status.Signal())
	}
	return int32(status.ExitStatus())
}

// zombiePause is far longer than this process takes to wait for a child that it started.
const zombiePause = 10 * time.Second

// ReapZombies waits for the dead processes that are reparented to this one, until ctx ends. It does
// nothing unless this is a container's first process.
func ReapZombies(ctx context.Context) {
	if os.Getpid() == 1 {
		reapZombies(ctx, zombiePause)
	}
}

// reapZombies waits only for children that have been dead for a whole pause. The code that started any
// other child thus still gets its exit status.
func reapZombies(ctx context.Context, pause time.Duration) {
	var earlier map[int]bool
	for pace.Sleep(ctx, pause) {
		dead := map[int]bool{}
		_ = family(isChild, func(p process) { // the next round tries again
			dead[p.PID] = isChild(p) && p.dead()
			if dead[p.PID] && earlier[p.PID] {
				_, _ = unix.Wait4(p.PID, nil, unix.WNOHANG, nil)
			}
		})
		earlier = dead
	}
}
