package pool

import (
	"errors"
	"flag"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/allot/allot/internal/model/job"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line is parsed later, and wins
	m.Run()
}

// Whatever the engine does and whenever the server dies, the checks of world and
// fakeEngine hold. Once the faults end, all work runs and nothing is left.
func TestNothingLeaksUnderFaults(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, Policy{
			MaxWorkers: rapid.IntRange(1, 6).Draw(t, "max"), Idle: time.Duration(rapid.IntRange(0, 20).Draw(t, "idle")) * time.Second,
			StartTimeout: time.Minute, Queued: rapid.Bool().Draw(t, "queued"),
		})
		e := w.engine
		var jobs []job.ID
		someWorker := func(act func(name string)) func(*rapid.T) {
			return func(t *rapid.T) {
				if len(e.workers) > 0 {
					act(rapid.SampledFrom(e.names()).Draw(t, "worker"))
				}
			}
		}
		fault := func(t *rapid.T) error {
			return rapid.SampledFrom([]error{nil, nil, errors.New("refused")}).Draw(t, "fault")
		}
		t.Repeat(map[string]func(*rapid.T){
			"":     func(*rapid.T) { w.pass(time.Second) },
			"wait": func(t *rapid.T) { w.pass(time.Duration(rapid.IntRange(1, 90).Draw(t, "seconds")) * time.Second) },
			"submit": func(t *rapid.T) {
				jobs = append(jobs, w.submit(rapid.IntRange(1, w.policy.MaxWorkers).Draw(t, "tasks"), rapid.Bool().Draw(t, "gang")))
			},
			"finish":  func(*rapid.T) { w.finishAll() },
			"boot":    someWorker(w.boot),
			"bootAll": func(*rapid.T) { w.bootAll() },
			"evict":   someWorker(func(name string) { w.end(name, "evicted") }),
			"vanish":  someWorker(func(name string) { w.end(name, ""); delete(e.workers, name) }),
			"restart": func(*rapid.T) { w.restart() },
			"crash":   func(*rapid.T) { e.crashes = true },
			"faults": func(t *rapid.T) {
				e.room, e.listErr, e.stopErr = rapid.IntRange(0, 6).Draw(t, "quota"), fault(t), fault(t)
				e.halfStarts, e.slowStops = fault(t) != nil, fault(t) != nil
			},
		})

		e.room, e.listErr, e.stopErr, e.halfStarts, e.slowStops = w.policy.MaxWorkers, nil, nil, false, false
		for deadline := w.now.Add(20 * time.Minute); slices.ContainsFunc(jobs, w.core.Knows) || len(e.workers)+len(w.stored)+len(w.core.Nodes()) > 0; {
			if w.now.After(deadline) {
				t.Fatalf("left: workers %v, instances %v, report %+v", e.names(), w.stored, w.report)
			}
			w.bootAll()
			w.finishAll()
			w.pass(2 * time.Second)
		}
	})
}
