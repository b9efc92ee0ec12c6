package worker

import (
	"context"
	"syscall"
	"time"

	"github.com/allot/allot/internal/worker/logind"
)

// shutdownPause is the time between checks on the attempts that are being stopped.
const shutdownPause = 50 * time.Millisecond

// filesWait is how long a shutdown waits for attempts' files to be stored. The rest follow after the boot.
const filesWait = time.Minute

const shutdownNote = "the machine is shutting down"

// outlastShutdown returns the context for n's sessions. It outlasts ctx until yieldToShutdown has
// returned, so that the lease is renewed during the tasks' grace.
func (n *node) outlastShutdown(ctx context.Context) (_ context.Context, stop func()) {
	if n.cfg.Ephemeral {
		return ctx, func() {}
	}
	lasting, end := context.WithCancel(context.WithoutCancel(ctx))
	unwatch := context.AfterFunc(ctx, func() {
		n.yieldToShutdown()
		end()
	})
	return lasting, func() {
		if unwatch() {
			end()
		}
		<-lasting.Done()
	}
}

// yieldToShutdown ends the attempts, with their grace, if the worker is being stopped because
// the machine is. Left running, they would get SIGTERM only once the network and its mounts
// had gone, too late to save anything.
func (n *node) yieldToShutdown() {
	if len(n.awaitedSupervisors(0)) == 0 || !logind.MachineIsStopping() {
		return
	}
	n.log.Info("the machine is shutting down, so the tasks are being stopped, and will run again")
	n.fitness.set(&n.fitness.shutdown, shutdownNote)
	began, told := time.Now(), map[int]bool{}
	for busy := n.awaitedSupervisors(0); len(busy) > 0; busy = n.awaitedSupervisors(time.Since(began)) {
		for _, pid := range busy {
			if pid != 0 && !told[pid] {
				told[pid] = true
				_ = syscall.Kill(pid, syscall.SIGTERM) // it may have gone
			}
		}
		time.Sleep(shutdownPause)
	}
	for deadline := time.Now().Add(filesWait); n.isStoringFiles() && time.Now().Before(deadline); {
		time.Sleep(shutdownPause)
	}
	// Once the server has the results, it can run the tasks elsewhere without waiting for the lease.
	for deadline := time.Now().Add(resultsWait); n.hasAttempts() && time.Now().Before(deadline); {
		time.Sleep(shutdownPause)
	}
}

// awaitedSupervisors lists the pids of the busy supervisors, with zero for one that is just starting.
// It leaves out any whose grace is well over, since a stuck task must not delay the reboot that would
// cure it.
func (n *node) awaitedSupervisors(waited time.Duration) (pids []int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for s := range n.supervisors.live {
		if overdue := s.grace != nil && waited-silenceWait > s.grace.AsDuration(); s.running != 0 && !overdue {
			pids = append(pids, s.pid)
		}
	}
	return pids
}
