package faultsim

import (
	"slices"

	"github.com/allot/allot/internal/protocol/wire"
)

// odds are the chances of the faults that strike between two steps.
type odds struct {
	delay       float64 // of a message, by up to three leases
	handshake   float64 // the same, for the first two each way
	pause       float64 // of a worker just as an order comes
	commit      float64 // that it fails, and again that its result is unknown
	serverCrash float64
	workerCrash float64
}

type fault func(*world)

var allFaults = []fault{
	(*world).partition, (*world).resetConnection, (*world).pauseWorker, (*world).crashWorker, (*world).killSupervisor,
	(*world).crashHost, (*world).rebootHost, (*world).replaceHost, (*world).pauseLeader, (*world).deposeLeader,
	(*world).crashLeader, (*world).forgeReports, (*world).rollBack, (*world).cancel, (*world).drain,
	(*world).book, (*world).resize,
}

// drawFaults picks this run's mix, and spreads the faults over the storm.
func (w *world) drawFaults(faults []fault, storm float64) {
	w.odds = odds{oneOf(w, 0, 0.002, 0.01, 0.05), oneOf(w, 0, 0.2), oneOf(w, 0, 0, 0.05), oneOf(w, 0, 0, 0.01), oneOf(w, 0, 0, 0.003), oneOf(w, 0, 0, 0.005)}
	w.logf("world", "odds %+v", w.odds)
	for _, strike := range faults {
		for range oneOf(w, 0, 0, 1, 2, 5) {
			w.after(nil, w.leases(storm), func() { strike(w) })
		}
	}
}

func (w *world) partition() {
	h, until, kind := oneOf(w, w.hosts...), w.now+w.leases(4), oneOf(w, "deaf", "mute", "deaf and mute")
	w.logf(h.name, "is %s until %.4f", kind, until.Seconds())
	if kind != "deaf" {
		h.muteUntil = until
	}
	if kind != "mute" {
		h.deafUntil = until
	}
}

func (w *world) resetConnection() {
	if n := oneOf(w, w.hosts...).node; n != nil && n.conn != nil {
		w.logf(n.name, "its connection breaks")
		n.conn.up.reset(w.chance(0.5))
		n.conn.down.reset(w.chance(0.5))
	}
}

func (w *world) pause(a *actor) {
	a.pausedUntil = max(a.pausedUntil, w.now+w.leases(3))
	w.logf(a.name, "is paused until %.4f", a.pausedUntil.Seconds())
}

func (w *world) pauseWorker() {
	if n := oneOf(w, w.hosts...).node; n != nil {
		w.pause(&n.actor)
	}
}

func (w *world) crashWorker() {
	w.counts[workerCrashes]++
	oneOf(w, w.hosts...).killWorker()
}

func (w *world) killSupervisor() {
	if h := oneOf(w, w.hosts...); len(h.supervisors) > 0 {
		if s := oneOf(w, h.supervisors...); !s.dead {
			w.counts[supervisorCrashes]++
			s.kill()
		}
	}
}

func (w *world) crashHost() {
	if h := oneOf(w, w.hosts...); h.up {
		w.counts[hostCrashes]++
		h.crash()
		w.after(nil, w.leases(3), h.boot)
	}
}

func (w *world) rebootHost() {
	if h := oneOf(w, w.hosts...); h.up {
		h.shutDown(func() { w.after(nil, w.leases(2), h.boot) })
	}
}

// replaceHost removes a host that has died, which then comes back with fewer GPUs.
func (w *world) replaceHost() {
	h := oneOf(w, w.hosts...)
	if !h.up || h == w.hosts[0] || len(w.servers) != 1 || w.servers[0].pausedUntil > w.now {
		return
	}
	h.crash()
	h.gpus /= 2
	l := w.servers[0]
	l.post(func() func() {
		if !h.up && w.chance(0.5) {
			w.counts[nodesRemoved]++
			l.Remove(h.name)
		}
		return nil
	})
	w.after(nil, w.leases(2), h.boot)
}

// current returns the leader that has not been deposed, if it is alive.
func (w *world) current() *server {
	if at := slices.IndexFunc(w.servers, func(l *server) bool { return !l.deposed() }); at >= 0 {
		return w.servers[at]
	}
	return nil
}

// pauseLeader may pause it for so long that a standby takes over.
func (w *world) pauseLeader() {
	if l := w.current(); l != nil {
		w.pause(&l.actor)
		if w.chance(0.5) {
			w.after(nil, w.between(0, l.pausedUntil-w.now), w.deposeLeader)
		}
	}
}

// deposeLeader has a standby take over from a leader that goes on unaware.
func (w *world) deposeLeader() {
	if l := w.current(); l != nil && !w.soleServer {
		w.elect()
		w.after(&l.actor, w.leases(5), func() { l.exit(errFenced, false) })
	}
}

func (w *world) crashLeader() {
	if l := w.current(); l != nil {
		w.counts[serverCrashes]++
		l.exit(errKilled, w.chance(0.3))
	}
}

// forgeReports has a worker speak for every attempt that runs elsewhere.
func (w *world) forgeReports() {
	n := oneOf(w, w.hosts...).node
	if n == nil || n.lease == nil {
		return
	}
	forged := new(wire.WorkerMessage)
	for _, id := range w.disk.Running {
		if w.disk.Attempts[id].Node != n.name {
			id := int64(id)
			w.counts[forgedReports]++
			forged.Ports = append(forged.Ports, &wire.Port{Attempt: id, Port: 1})
			forged.Calls = append(forged.Calls, &wire.BarrierCall{Attempt: id, Call: 1, Value: "forged"})
			forged.Results = append(forged.Results, &wire.Result{Attempt: id, Ending: wire.Ending_ENDING_EXITED, ExitCode: new(int32(0))})
		}
	}
	n.conn.up.send(forged)
}
