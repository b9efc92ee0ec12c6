package faultsim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker"
)

const handshakeWait = 10 * time.Second

var (
	errKilled = errors.New("killed")
	errQuiet  = errors.New("the server has gone quiet")
)

// host is a machine, with what outlasts a worker there.
type host struct {
	w     *world
	name  string
	gpus  int
	users []string
	clock clock

	up                   bool
	muteUntil, deafUntil time.Duration
	incarnation          int
	node                 *node         // nil while no worker runs
	supervisors          []*supervisor // alive, or with files left
	processes            []*process    // alive, if only to exit
}

func (h *host) uptime() time.Duration { return h.w.now * h.clock.perMille / 1000 }

func (h *host) boot() {
	h.up, h.incarnation = true, h.incarnation+1
	h.startWorker()
}

func (h *host) crash() {
	w := h.w
	w.logf(h.name, "loses power")
	if n := h.node; n != nil && n.conn != nil {
		n.conn.up.reset(false)
	}
	h.killWorker()
	for _, s := range h.supervisors {
		s.dead = true
	}
	h.up, h.supervisors, h.processes = false, nil, nil
}

// shutDown is an orderly one: everything gets SIGTERM, and tasks have their grace. Some
// save their work and exit with 0. Results are left on the disk for the next worker.
func (h *host) shutDown(then func()) {
	w := h.w
	w.logf(h.name, "shuts down")
	h.killWorker()
	h.up = false
	for _, s := range h.supervisors {
		if s.dead || s.result != nil {
			continue
		}
		ending := wire.Ending_ENDING_ABANDONED
		if w.plant == trustedExits {
			ending = wire.Ending_ENDING_EXITED
		}
		first := s.ending == nil
		s.leaving = true
		s.end(ending, new(oneOf[int32](w, 0, 143)))
		if first {
			w.counts[shutdownStops]++
			s.process.succeeded, s.process.interrupted = false, true
		}
	}
	w.after(nil, w.leases(1), func() {
		for _, s := range h.supervisors {
			s.dead = s.dead || s.result == nil
		}
		h.processes = nil
		then()
	})
}

func (h *host) supervisorOf(id int64) *supervisor {
	if i := slices.IndexFunc(h.supervisors, func(s *supervisor) bool { return s.id == id }); i >= 0 {
		return h.supervisors[i]
	}
	return nil
}

// node is a worker process: the real Reconciler and Lease between simulated sockets.
type node struct {
	actor

	w          *world
	host       *host
	reconciler *worker.Reconciler
	conn       *connection
	length     time.Duration // of the lease; zero until welcomed
	joinSent   time.Duration
	lease      *worker.Lease // nil until joined
	leaseEnd   time.Duration // of the latest session
	speaking   bool
}

// startWorker adopts the supervisors, and buries those that were killed.
func (h *host) startWorker() {
	if !h.up || h.node != nil {
		return
	}
	n := &node{actor: actor{name: h.name, clock: h.clock}, w: h.w, host: h, reconciler: worker.NewReconciler()}
	h.node = n
	for _, s := range slices.Clone(h.supervisors) {
		if s.dead {
			h.w.counts[incarnationsRenewed]++
			h.incarnation++
			s.sweep()
			s.forget()
		} else {
			h.w.counts[adoptions]++
			n.reconciler.Observe(s.status(true))
		}
	}
	h.w.logf(h.name, "a worker starts, with incarnation %d", h.incarnation)
	h.w.after(&n.actor, h.w.between(0, 50*ms), n.dial)
}

// killWorker has another start a while later.
func (h *host) killWorker() {
	n, w := h.node, h.w
	if n == nil {
		return
	}
	w.logf(h.name, "the worker is killed")
	n.dead, n.pausedUntil, h.node = true, 0, nil
	if n.conn != nil {
		n.conn.up.close(errReset)
	}
	for _, s := range h.supervisors {
		s.orphan()
	}
	w.after(nil, oneOf(w, 20*ms, w.leases(0.5), w.leases(3)), h.startWorker)
}

func (n *node) mayCrash() bool {
	if n.w.chance(n.w.odds.workerCrash) {
		n.w.counts[workerCrashes]++
		n.host.killWorker()
	}
	return n.dead
}

func (n *node) dial() {
	w := n.w
	if len(w.servers) == 0 {
		w.after(&n.actor, w.between(100*ms, 500*ms), n.dial)
		return
	}
	c := w.connect(n, oneOf(w, w.servers...))
	n.conn = c
	c.up.send(&wire.WorkerMessage{Hello: &wire.Hello{Protocol: wire.Protocol, Node: n.name}})
	w.after(&n.actor, handshakeWait, func() {
		if n.lease == nil {
			n.hangUp(c, errQuiet)
		}
	})
}

func (n *node) hangUp(c *connection, cause error) {
	if c != n.conn {
		return
	}
	n.w.logf(n.name, "its session ends: %v", cause)
	n.w.expect(!isFinal(cause), workersStay, "the worker of %s would exit: %v", n.name, cause)
	c.up.close(errReset)
	n.conn, n.length, n.lease = nil, 0, nil
	n.w.after(&n.actor, n.w.between(5*ms, 500*ms), n.dial)
}

func (n *node) receive(c *connection, m *wire.ServerMessage) {
	switch {
	case c != n.conn:
	case n.length == 0:
		n.length, n.joinSent = m.Welcome.Lease.AsDuration(), n.host.uptime()
		c.up.send(&wire.WorkerMessage{Join: n.join()})
	case n.lease == nil:
		n.w.logf(n.name, "has joined")
		n.lease = worker.NewLease(n.length, n.joinSent, n.host.uptime())
		n.extendLease()
		n.renew(c)
		n.wake()
	default:
		if n.lease.Confirm(m.Renewed, n.host.uptime()) {
			n.extendLease()
		}
		n.carryOut(n.reconciler.Receive(m))
	}
}

func (n *node) join() *wire.Join {
	h := n.host
	join := &wire.Join{Host: h.name, Cpus: int64(resource.Whole(hostCPUs)), Users: h.users, Incarnation: fmt.Sprint(h.incarnation), Attempts: n.reconciler.Join()}
	join.LeaseEnded = n.leaseEnd <= h.uptime()
	for i := range h.gpus {
		join.Devices = append(join.Devices, &wire.Device{Name: string(resource.GPU), Address: fmt.Sprint(i)})
	}
	n.w.logf(n.name, "joins with attempts %v", join.Attempts)
	if n.w.plant == unfencedAttempts {
		join.Attempts = slices.DeleteFunc(join.Attempts, func(id int64) bool { return !slices.Contains(n.w.disk.Running, job.AttemptID(id)) })
	}
	return join
}

func (n *node) renew(c *connection) {
	n.w.after(&n.actor, n.lease.Interval(), func() {
		switch {
		case c != n.conn:
		case n.lease.Quiet(n.host.uptime()):
			n.hangUp(c, errQuiet)
		default:
			c.up.send(&wire.WorkerMessage{Renewal: n.lease.Renew(n.host.uptime())})
			n.renew(c)
		}
	})
}

func (n *node) extendLease() {
	n.leaseEnd = n.lease.End()
	for _, s := range n.host.supervisors {
		n.passLease(s)
	}
}

func (n *node) passLease(s *supervisor) {
	if !s.dead && (n.reconciler.Confirmed(job.AttemptID(s.id)) || n.w.plant == blindResume) {
		s.leaseEnd, s.leaseLength = n.lease.End(), n.length
		s.enforceLease()
	}
}

func (n *node) carryOut(effects worker.Effects) {
	h := n.host
	for _, order := range effects.Start {
		if n.mayCrash() {
			return
		}
		h.supervise(order, n.lease.End(), n.length)
	}
	if n.mayCrash() {
		return
	}
	for _, order := range effects.Amend {
		if s := h.supervisorOf(order.Attempt); s != nil && !s.dead {
			s.amend(order)
			n.passLease(s)
		}
	}
	for _, answer := range effects.Answers {
		if s := h.supervisorOf(answer.Attempt); s != nil && !s.dead {
			s.answer(answer)
		}
	}
	for _, forgotten := range effects.Forget {
		// A supervisor is told with its next directive, so it may give the result to the next worker too.
		if s := h.supervisorOf(int64(forgotten.ID)); s != nil {
			n.w.after(&n.actor, n.w.leases(0.2), s.forget)
		}
	}
	n.wake()
}

func (n *node) observe(status *wire.Status) {
	n.reconciler.Observe(status)
	n.wake()
}

func (n *node) wake() {
	if n.speaking || !n.reconciler.Pending() {
		return
	}
	n.speaking = true
	n.w.after(&n.actor, n.w.between(0, 2*ms), func() {
		n.speaking = false
		if n.lease == nil {
			return
		}
		if m := n.reconciler.Next(noOutput); m != nil {
			n.conn.up.send(m)
		}
		if !n.mayCrash() {
			n.wake()
		}
	})
}

func noOutput(job.AttemptID, int64) (tasklog.Chunk, bool) { return tasklog.Chunk{}, false }
