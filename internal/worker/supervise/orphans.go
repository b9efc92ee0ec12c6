package supervise

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/base/pace"
)

// orphanPause is far longer than this process takes to wait for a child of its own.
const orphanPause = 10 * time.Second

// ReapOrphans does the duty of a container's first process, if this is one, until ctx ends.
func ReapOrphans(ctx context.Context) {
	if os.Getpid() == 1 {
		reapOrphans(ctx, orphanPause)
	}
}

// reapOrphans takes only the children that stay dead for a pause, and so leaves
// their exit status to those who started the others.
func reapOrphans(ctx context.Context, pause time.Duration) {
	var earlier map[int]bool
	for pace.Sleep(ctx, pause) {
		dead := map[int]bool{}
		_ = family(isChild, func(p process) { // the next round tries again
			dead[p.pid] = isChild(p) && p.dead()
			if dead[p.pid] && earlier[p.pid] {
				_, _ = unix.Wait4(p.pid, nil, unix.WNOHANG, nil)
			}
		})
		earlier = dead
	}
}
