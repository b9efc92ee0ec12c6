package supervise

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/base/pace"
)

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
