package forecast

import (
	"cmp"
	"slices"
	"time"
)

// Estimate says when a task is likely to start, or why that cannot be said.
type Estimate struct {
	Start, Earliest time.Time
	Latest          time.Time // zero if it had not started by the end of some play
	Lack            Lack      // if set, the times are not
}

// Lack is why there is no estimate.
type Lack string

// The reasons for having no estimate.
const (
	NoBasis    Lack = "neither a time limit nor a past run tells when what it waits for will end"
	OutOfReach Lack = "more work comes before it than the forecast plays through"
	NotNeeded  Lack = "it does not run if the work before it succeeds"
	Paused     Lack = "the job is paused"
	AfterStuck Lack = "it comes after work that is paused, or that no node can run"
	UpToEngine Lack = "it is up to the pool's engine when a worker comes"
	NoNode     Lack = "nothing tells when a node will be able to run it"
	NotYet     Lack = "the server is still working it out, so ask again in a moment"
	TooSlow    Lack = "the cluster is too large to play forward in time"
	Failed     Lack = "the forecast failed, and the server's log says why"
)

// fate is what became of a stage in one play.
type fate struct {
	wait time.Duration // play.Never if it did not start
	lack Lack          // why not
}

// settling ends the range of a task that every play starts at once. The real core has not started it, so it waits for
// something that plays pass over: a victim's grace, or the next review of holds, which a restored core makes at once.
const settling = 10 * time.Minute

func sumUp(fates []fate, now time.Time) Estimate {
	slices.SortFunc(fates, func(a, b fate) int { return cmp.Or(cmp.Compare(a.wait, b.wait), cmp.Compare(a.lack, b.lack)) })
	first, middle, last := fates[0], fates[len(fates)/2], fates[len(fates)-1]
	if middle.lack != "" {
		return Estimate{Lack: middle.lack}
	}
	e := Estimate{Start: now.Add(middle.wait), Earliest: now.Add(first.wait)}
	if last == first && last.wait < time.Second {
		e.Latest = now.Add(settling)
	} else if last.lack == "" {
		e.Latest = now.Add(last.wait)
	}
	return e
}

// NotBefore returns e as it reads at a time when the task still waits: none of its times is earlier.
func (e Estimate) NotBefore(now time.Time) Estimate {
	for _, t := range []*time.Time{&e.Start, &e.Earliest, &e.Latest} {
		if !t.IsZero() && t.Before(now) {
			*t = now
		}
	}
	return e
}
