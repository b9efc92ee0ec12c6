package supervise

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/protocol/wire"
)

const (
	plainTask  = `echo $$; exec sleep 600`
	savingTask = `trap 'exit 0' TERM; echo $$; sleep 600 & wait`
)

// The task is dead before its supervisor gets to see the signal, as under systemd-shutdown.
func TestTaskThatAShutdownEndsIsAbandoned(t *testing.T) {
	t.Parallel()
	for script, code := range map[string]int32{plainTask: 143, savingTask: 0} {
		for range 3 {
			r := newRig(t)
			r.start(r.script(script))
			task := r.pids(1)[0]
			r.until(func(s *wire.Status) bool { return s.Use != nil }) // it has been looked at
			expect.OK(t, unix.Kill(r.pid, unix.SIGSTOP))
			expect.OK(t, unix.Waitid(unix.P_PID, r.pid, new(unix.Siginfo), unix.WSTOPPED, nil))
			expect.OK(t, unix.Kill(-task, unix.SIGTERM))
			expect.Eventually(t, "the task exits", func() bool { return !alive(task) })
			expect.OK(t, unix.Kill(r.pid, unix.SIGTERM))
			expect.OK(t, unix.Kill(r.pid, unix.SIGCONT))
			r.want(r.result(), wire.Ending_ENDING_ABANDONED, code)
		}
	}
}

func TestResultWithoutAWorkerWaitsForALateSIGTERM(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.start(r.script(savingTask))
	task := r.pids(1)[0]
	r.link.Release()
	for _, err := r.link.Receive(); err == nil; {
		_, err = r.link.Receive()
	}
	expect.OK(t, unix.Kill(-task, unix.SIGTERM))
	expect.Eventually(t, "the task is reaped", func() bool { return unix.Kill(task, 0) != nil })
	expect.OK(t, unix.Kill(r.pid, unix.SIGTERM))
	r.awaitExit()
	saved, _ := r.folder.SavedResults(r.link.ID)
	r.want(saved.Ended[0].Result, wire.Ending_ENDING_ABANDONED, 0)
}

func TestTaskThatIsSignalledAloneEndsByItself(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for script, code := range map[string]int32{plainTask: 143, savingTask: 0} {
		r.start(r.script(script))
		expect.OK(t, unix.Kill(r.pids(1)[0], unix.SIGTERM))
		r.want(r.result(), exited, code)
	}
}
