package supervise

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/base/pace"
)

const (
	// Rounds of signals come quickly at first, and then ever more slowly.
	firstPause = 2 * time.Millisecond
	lastPause  = time.Second
	// killWait is how long a process may outlive SIGKILL before that is reported.
	killWait = 5 * time.Second
)

// killer ends a supervisor's descendants. Until killAt they get SIGTERM one by one, as its cascade
// decides. After that it sends SIGKILL to whole process groups, which reaches every member even as they
// fork.
type killer struct {
	killAt     time.Time
	cascade    *cascade // nil if there is no grace
	killing    bool
	pause      time.Duration // the present pause between rounds
	roundAt    time.Time     // when the grace's next round is due
	extendedAt time.Time     // when extendForClient was last called
	reported   bool
}

// terminate begins to end the task whose first process has that pid. Without a grace it
// sends nothing but SIGKILL, so a task that is paused never runs again.
func terminate(first int, grace time.Duration) *killer {
	k := &killer{killAt: time.Now().Add(grace), pause: firstPause}
	if grace > 0 {
		k.cascade = newCascade(first)
	}
	return k
}

// hurry shortens the grace that is left.
func (k *killer) hurry(grace time.Duration) {
	if at := time.Now().Add(grace); at.Before(k.killAt) {
		k.killAt, k.roundAt = at, time.Time{}
	}
	if grace <= 0 {
		k.cascade = nil
	}
}

// postpone lengthens the grace by the length of a pause.
func (k *killer) postpone(pause time.Duration) {
	if k.cascade != nil {
		k.killAt, k.cascade.began = k.killAt.Add(pause), k.cascade.began.Add(pause)
	}
}

// extendForClient stops the grace's clock while the reader of a pipe, such as tee, has the last of the
// task's output and cannot pass it on because the client is slow.
func (k *killer) extendForClient(waiting bool) {
	if waiting && k.cascade != nil && k.cascade.draining {
		k.postpone(min(time.Since(k.extendedAt), lastPause))
	}
	k.extendedAt = time.Now()
}

// killsNow reports whether there is nothing left to send but SIGKILL. The killer may be nil.
func (k *killer) killsNow() bool { return k != nil && (k.cascade == nil || k.killing) }

// next returns the time until persist should be called again.
func (k *killer) next() time.Duration {
	if k.killing {
		return k.pause
	}
	next := min(time.Until(k.roundAt), time.Until(k.killAt))
	if k.cascade != nil && k.cascade.watching() {
		return min(next, rankPause)
	}
	return next
}

// sendTerms sends the SIGTERMs that are due.
func (k *killer) sendTerms() {
	if ranksEnded := k.cascade.watchRanks(); !ranksEnded && time.Now().Before(k.roundAt) {
		return
	}
	k.pause = min(k.pause+k.pause/2, lastPause)
	if signalled := k.cascade.round(k.killAt); signalled {
		// Check soon for the children that those processes leave behind. The bound grows with time, so that a
		// task that forks for ever cannot keep the rounds quick.
		k.pause = min(k.pause, firstPause+time.Since(k.cascade.began)/50)
	}
	k.roundAt = time.Now().Add(k.pause)
	if lastTurn := k.cascade.due(atEnd, k.killAt); time.Until(lastTurn) > 0 && lastTurn.Before(k.roundAt) {
		k.roundAt = lastTurn
	}
}

// persist sends another round of signals. If they have no effect for long, one call returns why.
func (k *killer) persist() (trouble string) {
	overdue := time.Since(k.killAt)
	if overdue < 0 {
		k.sendTerms()
		return ""
	}
	k.pause = min(k.pause+k.pause/2, lastPause)
	if !k.killing {
		k.killing, k.pause = true, firstPause
	} else {
		halt(isChild, target)
	}
	if err := killAll(isChild, target); err != nil && overdue > killWait && !k.reported {
		k.reported = true
		return fmt.Sprintf("the task's devices are withheld until all its processes are gone: %v", err)
	}
	return ""
}

func isChild(p process) bool { return p.Parent == os.Getpid() }

// target returns the argument to kill(2) that reaches p with its process group, but never the caller.
func target(p process) int {
	if p.Group <= 1 || p.Group == unix.Getpgrp() {
		return p.PID
	}
	return -p.Group
}

// halt sends SIGSTOP to a family of processes, until no new ones appear. That pauses a task, and it
// also defeats one that forks without end: such a task takes each pid as soon as a kill frees it, but a
// stopped process keeps its pid and can make no more.
func halt(root func(process) bool, target func(process) int) {
	const maxRounds = 100
	stopped := map[int]bool{}
	for range maxRounds {
		before := len(stopped)
		_ = family(root, func(p process) { // killAll reports a failure
			if !stopped[p.PID] && !p.dead() && unix.Kill(target(p), unix.SIGSTOP) == nil {
				stopped[p.PID] = true
			}
		})
		if len(stopped) == before {
			return
		}
	}
}

// killAll sends SIGKILL to a family. It returns nil if it found them all dead already.
func killAll(root func(process) bool, target func(process) int) (survivor error) {
	err := family(root, func(p process) {
		_ = unix.Kill(target(p), unix.SIGKILL) // a kill of a group hides a refusal, which the next call shows
		if p.dead() {
			return
		}
		if err := unix.Kill(p.PID, unix.SIGKILL); errors.Is(err, unix.EPERM) {
			survivor = fmt.Errorf("%v may not be killed: %w", p, err)
		} else if survivor == nil {
			survivor = fmt.Errorf("%v outlives SIGKILL", p)
		}
	})
	return errors.Join(err, survivor)
}

// Sweep kills what is left of the task of a supervisor that was killed. It returns nil once all of that
// is gone, and calls warn once if that takes long.
func (f Folder) Sweep(ctx context.Context, id ID, warn func(error)) error {
	began, reported := time.Now(), false
	// Anyone can put the mark on a process of their own, in a process group that someone else leads. Such
	// a group is not killed as a whole.
	ownTarget := func(p process) int {
		if _, led := readProcess(p.Group); led && markOf(p.Group) != id {
			return p.PID
		}
		return target(p)
	}
	isMarked := func(p process) bool { return markOf(p.PID) == id }
	// One scan can miss a process that is born as its parent dies.
	const scans = 3
	for clean, pause := 0, firstPause; ; pause = min(pause+pause/2, lastPause) {
		err := errors.Join(f.destroyCgroups(id), killAll(isMarked, ownTarget))
		clean++
		if err != nil {
			clean = 0
		} else if clean == scans {
			return nil
		}
		if err != nil && !reported && time.Since(began) > killWait {
			reported = true
			warn(err)
		}
		if !pace.Sleep(ctx, pause) {
			return context.Cause(ctx)
		}
		if err != nil {
			halt(isMarked, ownTarget)
		}
	}
}

// hangUpShell sends SIGHUP to the leader of a terminal if it ignores SIGTERM, as interactive shells do.
func hangUpShell(pid int) {
	if p, exists := readProcess(pid); exists && p.Ignored.Has(unix.SIGTERM) {
		hangUp(pid)
	}
}

func hangUp(group int) {
	_ = unix.Kill(-group, unix.SIGHUP) // it may have gone
	_ = unix.Kill(-group, unix.SIGCONT)
}
