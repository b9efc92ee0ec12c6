//go:build integration

package bench

import (
	"syscall"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/server/store/pgtest"
)

// BenchmarkFailover times a leader's end until a new task has run through its successor.
func BenchmarkFailover(b *testing.B) {
	for name, sig := range map[string]syscall.Signal{"killed": syscall.SIGKILL, "frozen": syscall.SIGSTOP} {
		b.Run(name, func(b *testing.B) {
			f := harness.NewServerGroup(harness.New(b), 2, pgtest.Start(b).NewDatabase(), "log_dir: logs")
			task := f.StartSurvivor()
			for leader := 0; b.Loop(); leader = 1 - leader {
				f.Servers[leader].Signal(sig)
				f.Await("a task to run", func() bool { return f.Command("run", "true").Run() == nil })

				b.StopTimer()
				_ = f.Servers[leader].Process.Kill()
				f.Servers[leader].Exits(-1)
				f.StartServer(leader)
				f.Servers[leader].Says("standing by")
				b.StartTimer()
			}
			task.AssertUntouched()
		})
	}
}
