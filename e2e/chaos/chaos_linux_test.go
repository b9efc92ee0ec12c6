//go:build integration

package chaos

import (
	"flag"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
)

// defaultSeed begins with few long outages, which keeps the short form short. Among them are one of the
// server, and a kill and a pause of a worker with its supervisor.
const defaultSeed = 1483

var (
	faultCount = flag.Int("faults", len(deck()), "how many kills and pauses to deal")
	seed       = flag.Uint64("seed", defaultSeed, "chooses the faults and their order")
	keep       = flag.String("keep", "", "a new folder, to which a cluster that fails is copied")
)

const (
	// lanes is how many faults are under way at once.
	lanes = 6
	// maxTries bounds the jobs that are spent on one fault whose moment is missed.
	maxTries = 100
)

func TestPromisesHoldThroughKillsAndPauses(t *testing.T) {
	c := newCluster(t, shortLease)
	inLanes(plan(*seed, *faultCount), func(f fault) {
		if !t.Failed() && len(c.found()) == 0 {
			c.dealUntilItStrikes(f)
		}
	})
	if t.Failed() {
		return
	}
	if violations := c.audit(); len(violations) > 0 {
		t.Fatalf("seed %d: %d violations", *seed, len(violations))
	}
	runs, repeats := 0, 0
	for _, j := range c.jobs {
		for _, r := range j.runs {
			runs++
			repeats += min(r.Attempt-1, 1)
		}
	}
	t.Logf("seed %d: %d faults, %d jobs, %d runs, of which %d were of a later attempt", *seed, *faultCount, len(c.jobs), runs, repeats)
}

func (c *cluster) dealUntilItStrikes(f fault) {
	for range maxTries {
		if c.deal(f) {
			c.Logf("%s ended %v", time.Now().Format("15:04:05.000"), f)
			return
		}
	}
	c.Errorf("never got to strike: %v", f)
}

// inLanes calls f for each item, in order and for several at once.
func inLanes[T any](items []T, f func(T)) {
	var all errgroup.Group
	all.SetLimit(lanes)
	for _, item := range items {
		all.Go(func() error { f(item); return nil })
	}
	_ = all.Wait() // none has an error
}
