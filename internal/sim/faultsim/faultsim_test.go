package faultsim

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
)

const defaultSeeds = 200

var (
	seeds   = flag.Uint64("seeds", defaultSeeds, "how many seeds to run")
	oneSeed = flag.Uint64("seed", 0, "run only this seed, and print its trace")
)

// The storm's length, and the time that the cluster then has to finish, in leases.
const (
	stormLeases = 12
	calmLeases  = 500
)

// plant is a bug put into the simulated parts, to show that the audits notice.
type plant string

const (
	earlyStart       plant = "the store returns before it has committed"
	unfencedWrites   plant = "a deposed leader may write"
	unfencedRenewals plant = "a deposed leader may renew leases"
	unfencedAttempts plant = "attempts that were given up are left running"
	unfencedLeases   plant = "supervisors ignore the lease"
	blindResume      plant = "a worker resumes its attempts as it joins"
	lateRenewal      plant = "a lease that has ended is renewed while the server is down"
	trustedExits     plant = "a task that a shutdown ends is taken at its exit code"
	reusedIDs        plant = "ids are given out again after a rollback"
	noRollCall       plant = "tasks start at once after a rollback"
)

func run(seed uint64, faults []fault, planted plant, trace io.Writer, reached counts) (err error) {
	w := &world{
		rand: rand.New(rand.NewPCG(seed, 0)), trace: trace, plant: planted, counts: reached, disk: new(disk), lost: newLost(),
		unfenced:  map[job.AttemptID]bool{},
		processes: map[job.AttemptID]*process{}, successes: map[taskKey]int{}, promises: promises{jobs: map[string]job.ID{}},
	}
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case *violation:
			err = fmt.Errorf("at %.4f: %w", w.now.Seconds(), cause)
		default:
			err = fmt.Errorf("at %.4f: panic: %v\n%s", w.now.Seconds(), cause, debug.Stack())
		}
	}()
	w.storm(faults)
	w.calm()
	return nil
}

func (w *world) storm(faults []fault) {
	w.drawCluster()
	w.drawFaults(faults, stormLeases)
	w.elect()
	for _, h := range w.hosts {
		h.boot()
	}
	for i := range 4 + w.rand.IntN(12) {
		w.after(nil, w.leases(stormLeases*0.8), func() { w.submit(fmt.Sprint("key", i)) })
	}
	w.runUntil(stormLeases*w.config.Lease, func() bool { return false })
}

// calm starts no more faults. Those under way run their course.
func (w *world) calm() {
	w.logf("world", "the faults stop")
	w.odds = odds{}
	w.runUntil(w.now+calmLeases*w.config.Lease+time.Hour, func() bool { return w.unfinished() == "" })
	w.expect(w.unfinished() == "", makesProgress, "%s", w.unfinished()+w.reasons())
}

func (w *world) unfinished() string {
	switch {
	case w.promises.unanswered > 0:
		return "a client has no answer"
	case len(w.disk.Running) > 0:
		return "attempts are current"
	}
	for _, h := range w.hosts {
		if h.node == nil || h.node.lease == nil || h.node.reconciler.Len() > 0 || len(h.processes) > 0 {
			return "a host is not connected and idle"
		}
	}
	for _, j := range w.disk.Jobs {
		if !j.State.Ended() {
			return "jobs have not ended"
		}
	}
	return ""
}

func (w *world) reasons() (text string) {
	for _, id := range slices.Sorted(maps.Keys(w.disk.Jobs)) {
		if l := w.current(); l != nil && l.Core.Knows(id) {
			text += fmt.Sprintf("\njob %d: %v", id, expect.Value(l.Core.Why(id)))
		}
	}
	return text
}

func TestFaults(t *testing.T) {
	reached := counts{}
	if *oneSeed != 0 {
		if err := run(*oneSeed, allFaults, "", os.Stdout, reached); err != nil {
			t.Fatal(err)
		}
		return
	}
	t.Parallel()
	var (
		runners        sync.WaitGroup
		summing        sync.Mutex
		last, failures atomic.Uint64
	)
	for range runtime.GOMAXPROCS(0) {
		runners.Go(func() {
			own := counts{}
			for seed := last.Add(1); seed <= *seeds && failures.Load() < 10; seed = last.Add(1) {
				if err := run(seed, allFaults, "", nil, own); err != nil {
					failures.Add(1)
					t.Errorf("%v\nreplay with: go test ./internal/sim/faultsim -run TestFaults -v -seed %d", err, seed)
				}
			}
			summing.Lock()
			defer summing.Unlock()
			for p, n := range own {
				reached[p] += n
			}
		})
	}
	runners.Wait()
	for _, p := range paths {
		t.Logf("%10d %s", reached[p], p)
		if reached[p] == 0 && *seeds >= defaultSeeds {
			t.Errorf("no run had any %s", p)
		}
	}
}

func TestPlantedBugsAreCaught(t *testing.T) {
	t.Parallel()
	for planted, c := range map[plant]struct {
		broken invariant
		faults []fault // those that bring it out, so that few seeds are needed
	}{
		earlyStart:       {recordFirst, allFaults},
		unfencedWrites:   {oneOutcome, allFaults},
		unfencedRenewals: {noOverlap, slices.Repeat([]fault{(*world).deposeLeader}, 3)},
		unfencedAttempts: {noOvercommit, allFaults},
		unfencedLeases:   {noOverlap, allFaults},
		blindResume:      {noOverlap, allFaults},
		lateRenewal:      {noOverlap, slices.Repeat([]fault{(*world).partition, (*world).crashLeader}, 3)},
		trustedExits:     {oneOutcome, allFaults},
		reusedIDs:        {freshIDs, allFaults},
		noRollCall:       {noOverlap, allFaults},
	} {
		t.Run(string(planted), func(t *testing.T) {
			for seed := uint64(1); seed <= 25*defaultSeeds; seed++ {
				v, caught := errors.AsType[*violation](run(seed, c.faults, planted, nil, counts{}))
				if caught && v.invariant == c.broken && run(seed, c.faults, "", nil, counts{}) == nil {
					t.Logf("seed %d: %v", seed, v)
					return
				}
			}
			t.Errorf("no seed broke that %s", c.broken)
		})
	}
}

func TestOneSeedGivesOneTrace(t *testing.T) {
	t.Parallel()
	for seed := uint64(1); seed <= 20; seed++ {
		var traces [2]strings.Builder
		for i := range traces {
			_ = run(seed, allFaults, "", &traces[i], counts{}) // TestFaults judges the run
		}
		if first, second := traces[0].String(), traces[1].String(); first != second || first == "" {
			t.Fatalf("seed %d gave two traces, or none:\n%s", seed, cmp.Diff(first, second))
		}
	}
}
