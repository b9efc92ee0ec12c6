package pool

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

var usual = Policy{MaxWorkers: 4, Idle: time.Minute, StartTimeout: 10 * time.Minute}

func (w *world) engineHas(want ...string) {
	w.t.Helper()
	if diff := cmp.Diff(want, w.engine.names()); diff != "" {
		w.t.Fatalf("the engine's workers (-want +got):\n%s\nreturned: %v", diff, w.returned)
	}
}

func (w *world) reports(state State, reason string) {
	w.t.Helper()
	if w.report.State != state || !strings.Contains(w.report.Note, reason) || reason == "" && w.report.Note != "" {
		w.t.Fatalf("got %+v, want %s with %q", w.report, state, reason)
	}
}

func (w *world) wasReturned(name, why string) {
	w.t.Helper()
	if got := w.returned[name]; !strings.Contains(got, why) {
		w.t.Fatalf("%s was returned for %q, want %q", name, got, why)
	}
}

func TestWorkersOnTheirWayAreCountedAndIdleOnesReturned(t *testing.T) {
	w := newWorld(t, usual)
	w.submit(2, false)
	w.pass(5 * time.Minute)
	w.engineHas("w1", "w2")
	w.reports(Borrowing, "no room")
	w.submit(9, false) // although the engine is slow
	w.pass(time.Second)
	w.engineHas("w1", "w2", "w3", "w4")

	w.bootAll()
	for range 3 {
		w.finishAll()
	}
	w.pass(59 * time.Second)
	w.engineHas("w1", "w2", "w3", "w4")
	w.reports(Ready, "")
	w.pass(time.Second)
	w.engineHas()
}

func TestRequestsAreWithdrawnWithTheirWork(t *testing.T) {
	w := newWorld(t, usual)
	w.submit(1, false)
	cancelled := w.submit(2, false)
	w.pass(time.Second)
	_ = w.core.Cancel(cancelled, false)
	w.pass(withdrawAfter + time.Second)
	w.engineHas("w1")
}

func TestAGangsSetIsReturnedIfItDoesNotComplete(t *testing.T) {
	w := newWorld(t, usual)
	w.submit(3, true)
	w.pass(time.Second)
	w.boot("w1")
	w.boot("w2")
	w.pass(10 * time.Minute)
	w.engineHas("w1", "w2", "w3") // far beyond idle
	w.pass(time.Second)
	w.engineHas()
	w.wasReturned("w1", "did not complete: a worker did not start within 10m: no room")
	w.reports(Failing, "no room")

	w.pass(time.Second)
	w.bootAll()
	w.pass(time.Second)
	w.reports(Ready, "")
	if len(w.running) != 3 {
		t.Errorf("running: %v", w.running)
	}
}

func TestAQueuedRequestKeepsItsPlaceUntilPartOfItsSetRuns(t *testing.T) {
	queued := usual
	queued.Queued = true
	w := newWorld(t, queued)
	w.submit(2, true)
	w.pass(time.Hour)
	w.engineHas("w1", "w2")
	w.boot("w1")
	w.pass(10*time.Minute + time.Second)
	w.wasReturned("w1", "did not complete")
}

func TestAnIdleWorkerDoesNotWaitForEverForAGangsOthers(t *testing.T) {
	queued := usual
	queued.Queued = true
	w := newWorld(t, queued)
	w.submit(1, false)
	w.pass(time.Second)
	w.bootAll()
	w.finishAll()
	w.submit(2, true)
	w.pass(10 * time.Minute)
	w.engineHas("w1", "w2")
	w.pass(2 * time.Minute)
	w.wasReturned("w1", "have not come")
}

func TestFailuresBackOff(t *testing.T) {
	w := newWorld(t, usual)
	w.engine.room = 0
	w.submit(4, false)
	var pauses []time.Duration
	for len(w.engine.starts) < 10 {
		w.pass(time.Second)
		if len(w.engine.starts) > 1 {
			w.reports(Failing, "exceeded quota")
		}
	}
	for i, at := range w.engine.starts[1:] {
		pauses = append(pauses, (at.Sub(w.engine.starts[i])-time.Second)/time.Second) // a round passes before it is noticed
	}
	if diff := cmp.Diff([]time.Duration{1, 2, 4, 8, 16, 32, 64, 120, 120}, pauses); diff != "" {
		t.Errorf("pauses in seconds (-want +got):\n%s", diff)
	}
	w.pass(2 * time.Second)
	w.engine.room = 4
	w.driver.Retry()
	w.pass(time.Second)
	if w.engine.living() != 4 {
		t.Errorf("after Retry: %v", w.engine.names())
	}
}

func TestAWorkerThatHasServedEndsTheBackOff(t *testing.T) {
	brief := usual
	brief.Idle = 0
	w := newWorld(t, brief)
	w.engine.room = 0
	w.submit(1, false)
	w.pass(time.Hour)
	w.engine.room = 1
	w.pass(3 * time.Minute)
	w.bootAll()
	w.finishAll()
	w.pass(2 * time.Second)

	w.engine.room = 0
	w.submit(1, false)
	w.pass(2 * time.Second)
	if w.report.RetryAt.Sub(w.now) != failureBackoff.First {
		t.Errorf("the pause is %s", w.report.RetryAt.Sub(w.now))
	}
}

func TestAGangOverTheQuotaDoesNotKeepOutOtherWork(t *testing.T) {
	w := newWorld(t, usual)
	w.engine.room = 2
	w.submit(3, true)
	w.submit(1, false)
	for range 10 {
		w.pass(2 * time.Second)
		w.bootAll()
	}
	if len(w.running) != 1 {
		t.Errorf("running: %v", w.running)
	}
}

func TestAWorkerThatCannotReachTheServer(t *testing.T) {
	w := newWorld(t, usual)
	w.submit(1, false)
	w.pass(time.Second)
	*w.engine.workers["w1"] = Status{Name: "w1", Phase: Running}
	w.pass(time.Minute)
	w.reports(Borrowing, "can it reach server_url?")
	w.pass(9*time.Minute + time.Second)
	w.reports(Failing, "can it reach server_url?")
}

func TestAWorkerThatCannotJoinIsWithdrawnWithItsWork(t *testing.T) {
	w := newWorld(t, usual)
	cancelled := w.submit(1, false)
	w.pass(time.Second)
	w.engine.workers["w1"].Phase = Running
	_ = w.core.Cancel(cancelled, false)
	w.pass(joinWait - time.Second)
	w.engineHas("w1")
	w.pass(listEvery + 2*time.Second)
	w.engineHas()
}

func TestWorkersServeOnWhileTheEngineIsOutOfReach(t *testing.T) {
	w := newWorld(t, usual)
	w.submit(1, false)
	w.pass(time.Second)
	w.bootAll()
	w.engine.listErr = errors.New("connection refused")
	w.pass(time.Minute)
	w.submit(1, false)
	w.restart()
	w.pass(time.Hour)
	w.engineHas("w1")
	w.reports(Failing, "connection refused")
	if len(w.running) != 1 {
		t.Errorf("running: %v", w.running)
	}
}

func TestARestartAdoptsInstancesAndStopsLeftovers(t *testing.T) {
	w := newWorld(t, usual)
	w.submit(2, false)
	w.pass(time.Second)
	w.boot("w1")
	w.engine.workers["leftover"] = &Status{Name: "leftover", Phase: Running}
	w.restart()
	w.pass(time.Minute)
	w.engineHas("w1", "w2")
}

func TestARequestThatEndedWithItsServerIsMadeAgainAtOnce(t *testing.T) {
	w := newWorld(t, usual)
	w.submit(1, false)
	w.pass(time.Second)
	delete(w.engine.workers, "w1")
	w.restart()
	w.pass(time.Second)
	w.engineHas("w2")
	w.reports(Borrowing, "")
}

func TestARetiringPoolLetsItsTasksEnd(t *testing.T) {
	w := newWorld(t, usual)
	w.submit(2, false)
	w.pass(time.Second)
	w.boot("w1")
	w.retiring = true
	w.pass(time.Hour)
	w.engineHas("w1")
	_ = w.core.Drain("w1", false, "")
	w.finishAll()
	w.pass(3 * time.Second)
	if !w.retired || !w.engine.retired {
		t.Errorf("not retired: %+v", w.report)
	}
}

func TestOnlyAnEngineThatWasUsedIsWaitedForAsItRetires(t *testing.T) {
	for _, used := range []bool{false, true} {
		w := newWorld(t, usual)
		w.driver.used, w.retiring, w.engine.listErr = used, true, errors.New("no such host")
		w.pass(time.Minute)
		if w.retired == used {
			t.Errorf("used %t: retired %t", used, w.retired)
		}
		w.now = w.now.Add(abandonAfter)
		w.pass(time.Second)
		if !w.retired {
			t.Errorf("used %t: never given up", used)
		}
	}
}
