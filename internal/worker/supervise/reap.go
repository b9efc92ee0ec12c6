package supervise

import (
	"errors"

	"golang.org/x/sys/unix"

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
