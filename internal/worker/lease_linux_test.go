package worker

import (
	"errors"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/protocol/wire"
)

func TestSilentServerEndsOnlyTheAttemptsThatAskForIt(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.start()
	p := c.joined()
	stops, continues := c.order(1, "echo $$; exec sleep 600"), c.order(2, "echo $$; exec sleep 600")
	stops.Launch.StopOnDisconnect = true
	p.send(stops, continues)
	stopper, survivor := p.pids(1, 1)[0], p.pids(2, 1)[0]

	c.set(func() { c.lease = time.Second })
	p.end <- connect.CodeUnavailable
	c.joined().send(stops, continues)
	c.set(func() { c.refusal["node"] = connect.CodeUnavailable })
	c.mute.Store(true)
	expect.Eventually(t, "the attempt ends with the lease", func() bool { return !alive(stopper) })

	// Only a worker that has given up the silent session comes again.
	c.set(func() { c.lease, c.refusal["node"] = time.Hour, 0 })
	c.joined().wantResult(1, wire.Ending_ENDING_ABANDONED, "on_disconnect is stop\n")
	if !alive(survivor) {
		t.Error("the other attempt was ended too")
	}
}

func TestRemovedWorkerKillsItsTasksAndEnds(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	done, _ := c.start()
	p := c.joined()
	p.send(c.order(1, "echo $$; exec sleep 600"))
	pid := p.pids(1, 1)[0]
	p.end <- connect.CodeNotFound
	if err := await(t, "the worker ends", done); !errors.Is(err, errRemoved) || alive(pid) || !c.gpuIsFree() {
		t.Errorf("got %v; the task is alive: %t", err, alive(pid))
	}
}
