package supervise

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// lastCall is how long before SIGKILL every process has had SIGTERM, unless the grace is short.
	lastCall = time.Second
	// readerWait is how long the reader of a pipe has to end at EOF, unless the grace is short.
	readerWait = 3 * time.Second
	// rankPause is less than a process of PyTorch's size takes to exit.
	rankPause = 5 * time.Millisecond
)

// turn is the moment of a grace at which a process gets SIGTERM.
type turn int

const (
	atLastCall turn = iota
	atHalfTime
	atOnce
)

// cascade sends SIGTERM through a task from the top down, once to each process, so that a
// program which saves its state has its helpers for as long as it needs them.
//
// The first process is signalled at once, and any other as soon as its parent has exited.
// The children of a process that lives on get their turns from [turnOf]. Even then a process
// waits if it reads a pipe, has been warned, or launches ranks.
type cascade struct {
	first int
	began time.Time
	stdin pipeID // the task's own, which is no pipeline

	tidying  bool // the task has exited by itself, so the readers of its pipes have all the grace
	draining bool // in the last round, such a reader had no writer left and was given time

	turns     map[int]turn
	detached  map[int]bool // had no parent in the task to begin with
	signalled map[int]bool
	ends      map[pipeID]time.Time // when each pipe was found without a writer
	launchers map[int][]process    // those that wait, with their ranks

	warned map[int]bool  // have had the job's warning signal as the grace began
	notice time.Duration // how long the job wants between that and SIGTERM
}

func newCascade(first int) *cascade {
	c := &cascade{
		first: first, began: time.Now(),
		turns: map[int]turn{}, detached: map[int]bool{}, signalled: map[int]bool{}, ends: map[pipeID]time.Time{},
	}
	c.stdin, _ = stdinOf(first)
	t := readTree()
	t.keepOutputsOpen()
	for _, p := range t.all {
		if isChild(p) && p.pid != first {
			c.detached[p.pid] = true
		}
	}
	return c
}

// due returns when a turn comes, in a grace that ends at killAt.
func (c *cascade) due(t turn, killAt time.Time) time.Time {
	switch grace := killAt.Sub(c.began); t {
	case atOnce:
		return c.began
	case atHalfTime:
		return c.began.Add(grace / 2)
	default:
		return killAt.Add(-min(lastCall, grace/10))
	}
}

// round signals the processes whose time has come, and reports whether there were any.
func (c *cascade) round(killAt time.Time) (signalled bool) {
	t, now := readTree(), time.Now()
	firstLives, last := t.has(c.first), !now.Before(c.due(atLastCall, killAt))
	firstRound := c.launchers == nil
	c.launchers, c.draining = map[int][]process{}, false
	for _, p := range t.all {
		if firstRound && p.state == "T" {
			p.signal(unix.SIGCONT) // its parent may need it in order to finish
		}
		switch {
		case c.signalled[p.pid]:
			continue
		case c.detached[p.pid] && firstLives:
			c.advance(p, atHalfTime) // a daemon that the first process may still need
		case isChild(p):
			c.advance(p, atOnce)
		}
		if !last && (now.Before(c.timeOf(p, killAt)) || c.awaitsEOF(t, p, killAt) || c.awaitsRanks(t, p)) {
			continue
		}
		// The children were listed before, so what a handler starts is spared until the last call.
		for _, child := range t.children[p.pid] {
			c.advance(child, turnOf(child, p))
		}
		p.signal(unix.SIGTERM)
		p.signal(unix.SIGCONT)
		c.signalled[p.pid], signalled = true, true
	}
	return signalled
}

func (c *cascade) advance(p process, t turn) { c.turns[p.pid] = max(c.turns[p.pid], t) }

// turnOf says when a child gets SIGTERM, should its parent outlive its own.
func turnOf(child, parent process) turn {
	switch shell := parent.isShell(); {
	case parent.ignored.has(unix.SIGTERM), shell && child.inForeground():
		return atOnce // nothing can pass it on
	case !shell && child.isHelper():
		return atLastCall
	}
	return atHalfTime // it may have been passed on, and a second one could cut the save short
}

// timeOf returns when p's turn comes. One that was warned has its notice first, as far as the grace allows.
func (c *cascade) timeOf(p process, killAt time.Time) time.Time {
	at := c.due(c.turns[p.pid], killAt)
	if !c.warned[p.pid] {
		return at
	}
	latest := atLastCall
	if p.caught.has(unix.SIGTERM) {
		latest = atHalfTime // it may save on either
	}
	noticed := slices.MinFunc([]time.Time{c.began.Add(c.notice), c.due(latest, killAt)}, time.Time.Compare)
	return slices.MaxFunc([]time.Time{at, noticed}, time.Time.Compare)
}

// awaitsEOF reports whether p reads a pipe that is still being written, or was until a moment ago.
func (c *cascade) awaitsEOF(t *tree, p process, killAt time.Time) bool {
	pipe, piped := stdinOf(p.pid)
	switch {
	case !piped || pipe == c.stdin:
		return false
	case t.feeds(pipe, p):
		return true
	case c.ends[pipe].IsZero():
		c.ends[pipe] = time.Now()
	}
	c.draining = c.draining || c.tidying
	return c.tidying || time.Since(c.ends[pipe]) < min(readerWait, killAt.Sub(c.began)/4)
}

// awaitsRanks reports whether p is a launcher whose ranks still run, or could pass SIGTERM
// on to one. Those below it are then signalled in its place.
func (c *cascade) awaitsRanks(t *tree, p process) bool {
	below := t.ranks(p)
	switch {
	case len(below) > 0:
		c.launchers[p.pid] = below
		saves := func(rank process) bool { return rank.caught.has(unix.SIGTERM) }
		dies := func(rank process) bool { return !saves(rank) && !c.signalled[rank.pid] && !c.warned[rank.pid] }
		if slices.ContainsFunc(below, saves) && slices.ContainsFunc(below, dies) {
			p.signal(unix.SIGSTOP) // for the reason that watchRanks has, which could come too late
		}
	case p.caught.has(unix.SIGTERM) && t.wrapsLauncher(p):
		below = t.children[p.pid]
	}
	for _, child := range below {
		c.advance(child, atOnce)
	}
	return len(below) > 0
}

func (c *cascade) watching() bool { return len(c.launchers) > 0 }

// watchRanks reports whether all of some launcher's ranks have ended. It pauses a launcher
// one of whose ranks is failing, since that would end the others, which may be saving.
// Until then a launcher runs, because torchrun serves its ranks' key-value store.
func (c *cascade) watchRanks() (ended bool) {
	for launcher, ranks := range c.launchers {
		living, failing := false, false
		for _, rank := range ranks {
			p, exists := readProcess(rank.pid)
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
