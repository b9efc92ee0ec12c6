package supervise

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/pace"
)

const (
	// Rounds of signals come quickly at first, and then ever more slowly.
	firstPause = 2 * time.Millisecond
	lastPause  = time.Second
	// patience is how long a process may outlive SIGKILL before that is reported.
	patience = 5 * time.Second
)

// killer ends a supervisor's descendants. It signals whole process groups, which
// the kernel does at once even as they fork.
type killer struct {
	killAt     time.Time
	killing    bool
	warned     map[int]bool // the targets that have had SIGTERM
	pause      time.Duration
	complained bool
}

// terminate sends SIGTERM to every descendant, once.
func terminate(first int, grace time.Duration) *killer {
	k := &killer{killAt: time.Now().Add(grace), warned: map[int]bool{}, pause: firstPause}
	// The list comes first, so as to spare what a handler starts. Then the first
	// process goes first, or a script might move on when its child dies.
	var targets []int
	_ = family(isChild, func(p process) { // persist reports a lasting failure
		if p.pid == first {
			targets = slices.Insert(targets, 0, target(p))
		} else {
			targets = append(targets, target(p))
		}
	})
	for _, t := range targets {
		k.warn(t)
	}
	return k
}

func (k *killer) warn(target int) {
	if !k.warned[target] {
		k.warned[target] = true
		_ = unix.Kill(target, unix.SIGTERM) // SIGKILL follows
		_ = unix.Kill(target, unix.SIGCONT)
	}
}

// hurry shortens the grace that is left.
func (k *killer) hurry(grace time.Duration) {
	if at := time.Now().Add(grace); at.Before(k.killAt) {
		k.killAt = at
	}
}

// next says how soon persist is due.
func (k *killer) next() time.Duration {
	if k.killing {
		return k.pause
	}
	return min(k.pause, time.Until(k.killAt))
}

// persist sends another round of signals. Once, it returns why they do not work.
func (k *killer) persist() (trouble string) {
	overdue := time.Since(k.killAt)
	k.pause = min(k.pause+k.pause/2, lastPause)
	if overdue < 0 {
		// A process that was just leaving its group has missed SIGTERM.
		_ = family(isChild, func(p process) {
			if isChild(p) {
				k.warn(target(p))
			}
		})
		return ""
	}
	if !k.killing {
		k.killing, k.pause = true, firstPause
	}
	if err := killAll(isChild, target); err != nil && overdue > patience && !k.complained {
		k.complained = true
		return fmt.Sprintf("the task's devices are withheld until all its processes are gone: %v", err)
	}
	return ""
}

func isChild(p process) bool { return p.parent == os.Getpid() }

// target is the argument to kill(2) that reaches p with its group, but never the caller.
func target(p process) int {
	if p.group <= 1 || p.group == unix.Getpgrp() {
		return p.pid
	}
	return -p.group
}

// killAll sends SIGKILL to a family. It returns nil if it found them all dead already.
func killAll(root func(process) bool, target func(process) int) (survivor error) {
	err := family(root, func(p process) {
		_ = unix.Kill(target(p), unix.SIGKILL) // a group hides a refusal, which the next call shows
		if p.dead() {
			return
		}
		if err := unix.Kill(p.pid, unix.SIGKILL); errors.Is(err, unix.EPERM) {
			survivor = fmt.Errorf("%v may not be killed: %w", p, err)
		} else if survivor == nil {
			survivor = fmt.Errorf("%v outlives SIGKILL", p)
		}
	})
	return errors.Join(err, survivor)
}

// Sweep kills what is left of the task of a supervisor that was killed. It returns
// nil once all of that is gone, and calls complain if that takes long.
func (f Folder) Sweep(ctx context.Context, id ID, complain func(error)) error {
	began, complained := time.Now(), false
	// Anyone can put the mark on a process of their own, in a group that another leads.
	spareStrangers := func(p process) int {
		if _, led := readProcess(p.group); led && !marked(p.group, id) {
			return p.pid
		}
		return target(p)
	}
	// One look can miss a process that is born as its parent dies.
	const looks = 3
	for clean, pause := 0, firstPause; ; pause = min(pause+pause/2, lastPause) {
		err := errors.Join(f.destroyCages(id), killAll(func(p process) bool { return marked(p.pid, id) }, spareStrangers))
		if clean++; err != nil {
			clean = 0
		} else if clean == looks {
			return nil
		}
		if err != nil && !complained && time.Since(began) > patience {
			complained = true
			complain(err)
		}
		if !pace.Sleep(ctx, pause) {
			return context.Cause(ctx)
		}
	}
}

// hangUpShell sends SIGHUP to the leader of a terminal if it ignores SIGTERM, as interactive shells do.
func hangUpShell(pid int) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // it may have gone
	_, rest, _ := strings.Cut(string(status), "\nSigIgn:")
	var ignored uint64
	if _, err := fmt.Sscanf(rest, "%x", &ignored); err == nil && ignored&(1<<(unix.SIGTERM-1)) != 0 {
		hangUp(pid)
	}
}

func hangUp(group int) {
	_ = unix.Kill(-group, unix.SIGHUP) // it may have gone
	_ = unix.Kill(-group, unix.SIGCONT)
}
