package supervise

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/protocol/wire"
)

func TestTaskDiesWithItsSupervisorAndNoSweep(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		script string
		groups int // each prints a pid
	}{
		"a script's child":          {`sh -c 'echo $$; exec sleep 600'; true`, 1},
		"daemons in other sessions": {stubborn + "echo $$; sleep 600", 3},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, neighbour := newRig(t), newRig(t)
			neighbour.start(neighbour.script("echo $$; sleep 600"))
			r.want(r.run(r.order("true")), exited, 0)
			r.start(r.script(test.script))
			pids, spared := r.pids(test.groups), neighbour.pids(1)[0]
			// Each report follows a sample, and the second's began after the pids were printed.
			r.adopt()
			for range 2 {
				r.until(func(s *wire.Status) bool { return s.Use != nil })
			}
			expect.OK(t, unix.Kill(r.pid, unix.SIGKILL))
			expect.Eventually(t, "the task is gone", func() bool { return !slices.ContainsFunc(pids, alive) })
			if !alive(spared) {
				t.Error("another supervisor's task was killed")
			}
		})
	}
}
