package supervise

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// finalNotice is how long before SIGKILL every process has had SIGTERM, unless the grace is short.
	finalNotice = time.Second
	// readerWait is how long the reader of a pipe has to end at EOF, unless the grace is short.
	readerWait = 3 * time.Second
	// rankPause is the time between checks on a launcher's ranks. A process of PyTorch's size takes longer
	// than that to exit.
	rankPause = 5 * time.Millisecond
)

// turn is the moment of a grace at which a process gets SIGTERM.
type turn int

const (
	atEnd turn = iota
	atHalfTime
	atOnce
)

// cascade sends SIGTERM through a task from the top down, once to each process. A program that saves
// its state so keeps its helper processes for as long as it needs them.
//
// The first process is signalled at once, and any other as soon as its parent has exited. The children
// of a process that keeps running get their turns from [turnOf]. Even when its turn has come, a process
// is spared while it reads a pipe, has notice left after a warning, or is a launcher whose ranks still
// run. At the turn atEnd, nothing is spared.
type cascade struct {
	first  int
	began  time.Time
	stdins []pipeID // those of the task and of its exec sessions, which do not count as pipelines

	tidying  bool // the task exited by itself, so the readers of its pipes get the whole grace
	draining bool // in the last round, such a reader was spared though its pipe had no writer

	turns     map[int]turn
	detached  map[int]bool // the processes that had already lost their parents when the grace began
	signalled map[int]bool
	ends      map[pipeID]time.Time // when each pipe was found without a writer
	launchers map[int][]process    // the launchers that are being spared, with their ranks

	warned map[int]bool  // the processes that had the job's warning signal as the grace began
	notice time.Duration // how long the job wants between that warning and SIGTERM
	spared []int         // the processes whose turn is atEnd, whatever becomes of their parents
}

func newCascade(first int) *cascade {
	c := &cascade{
		first: first, began: time.Now(),
		turns: map[int]turn{}, detached: map[int]bool{}, signalled: map[int]bool{}, ends: map[pipeID]time.Time{},
	}
	c.noteStdin(first)
	t := readTree()
	t.keepOutputsOpen()
	for _, p := range t.all {
		if isChild(p) && p.PID != first {
			c.detached[p.PID] = true
		}
	}
	return c
}

// noteStdin takes in a process that the supervisor has started.
func (c *cascade) noteStdin(pid int) {
	if pipe, piped := stdinOf(pid); piped {
		c.stdins = append(c.stdins, pipe)
	}
}

// due returns when a turn comes, in a grace that ends at killAt.
func (c *cascade) due(t turn, killAt time.Time) time.Time {
	switch grace := killAt.Sub(c.began); t {
	case atOnce:
		return c.began
	case atHalfTime:
		return c.began.Add(grace / 2)
	default:
		return killAt.Add(-min(finalNotice, grace/10))
	}
}

// round signals the processes whose time has come, and reports whether there were any.
func (c *cascade) round(killAt time.Time) (signalled bool) {
	t, now := readTree(), time.Now()
	firstLives, last := t.has(c.first), !now.Before(c.due(atEnd, killAt))
	firstRound := c.launchers == nil
	c.launchers, c.draining = map[int][]process{}, false
	for _, p := range t.all {
		if firstRound && p.State == "T" {
			p.signal(unix.SIGCONT) // its parent may need it in order to finish
		}
		switch {
		case c.signalled[p.PID]:
			continue
		case c.detached[p.PID] && firstLives:
			c.advance(p, atHalfTime) // a daemon that the first process may still need
		case isChild(p):
			c.advance(p, atOnce)
		}
		if !last && (slices.Contains(c.spared, p.PID) || now.Before(c.timeOf(p, killAt)) || c.awaitsEOF(t, p, killAt) || c.awaitsRanks(t, p)) {
			continue
		}
		// The children were listed before the signal, so any process that a handler starts is spared until
		// atEnd.
		for _, child := range t.children[p.PID] {
			c.advance(child, turnOf(child, p))
		}
		p.signal(unix.SIGTERM)
		p.signal(unix.SIGCONT)
		c.signalled[p.PID], signalled = true, true
	}
	return signalled
}

func (c *cascade) advance(p process, t turn) { c.turns[p.PID] = max(c.turns[p.PID], t) }

// turnOf says when a child gets SIGTERM if its parent is still running after its own SIGTERM.
func turnOf(child, parent process) turn {
	switch shell := parent.isShell(); {
	case parent.Ignored.Has(unix.SIGTERM), shell && child.inForeground():
		return atOnce // the parent cannot pass the signal on
	case !shell && child.isHelper():
		return atEnd
	}
	return atHalfTime // the parent may have passed it on, and a second one could cut a save short
}

// timeOf returns when p's turn comes. A process that was warned has its notice first, as far as the
// grace allows.
func (c *cascade) timeOf(p process, killAt time.Time) time.Time {
	at := c.due(c.turns[p.PID], killAt)
	if !c.warned[p.PID] {
		return at
	}
	latest := atEnd
	if p.Caught.Has(unix.SIGTERM) {
		latest = atHalfTime // it may save on the warning or on SIGTERM, so leave time for both
	}
	noticed := slices.MinFunc([]time.Time{c.began.Add(c.notice), c.due(latest, killAt)}, time.Time.Compare)
	return slices.MaxFunc([]time.Time{at, noticed}, time.Time.Compare)
}

// awaitsEOF reports whether p reads a pipe that is still being written, or was until a moment ago.
func (c *cascade) awaitsEOF(t *tree, p process, killAt time.Time) bool {
	pipe, piped := stdinOf(p.PID)
	switch {
	case !piped || slices.Contains(c.stdins, pipe):
		return false
	case t.feeds(pipe, p):
		return true
	case c.ends[pipe].IsZero():
		c.ends[pipe] = time.Now()
	}
	c.draining = c.draining || c.tidying
	return c.tidying || time.Since(c.ends[pipe]) < min(readerWait, killAt.Sub(c.began)/4)
}

// awaitsRanks reports whether p is a launcher whose ranks still run, or a wrapper that could pass
// SIGTERM on to such a launcher. The processes below p are then signalled in its place.
func (c *cascade) awaitsRanks(t *tree, p process) bool {
	below := t.ranks(p)
	switch {
	case len(below) > 0:
		c.launchers[p.PID] = below
		saves := func(rank process) bool { return rank.Caught.Has(unix.SIGTERM) }
		dies := func(rank process) bool { return !saves(rank) && !c.signalled[rank.PID] && !c.warned[rank.PID] }
		if slices.ContainsFunc(below, saves) && slices.ContainsFunc(below, dies) {
			// Pause the launcher before it sees a rank die and kills the others. watchRanks could come too late.
			p.signal(unix.SIGSTOP)
		}
	case p.Caught.Has(unix.SIGTERM) && t.wrapsLauncher(p):
		below = t.children[p.PID]
	}
	for _, child := range below {
		c.advance(child, atOnce)
	}
	return len(below) > 0
}

func (c *cascade) watching() bool { return len(c.launchers) > 0 }

// watchRanks reports whether all the ranks of some launcher have ended. It pauses a launcher when one
// of its ranks is failing, since the launcher would otherwise kill the others while they save. Until
// then the launcher must run, because torchrun serves its ranks' key-value store.
func (c *cascade) watchRanks() (ended bool) {
	for launcher, ranks := range c.launchers {
		living, failing := false, false
		for _, rank := range ranks {
			p, exists := readProcess(rank.PID)
			living, failing = living || exists && !p.dead(), failing || p.failing()
		}
		if !living {
			ended = true
		} else if failing {
			_ = unix.Kill(launcher, unix.SIGSTOP) // SIGCONT comes with its SIGTERM
		}
	}
	return ended
}
