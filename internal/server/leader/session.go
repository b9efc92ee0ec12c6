package leader

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/launch"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/sched"
)

// Transport is a worker's connection. The leader calls it, so it must not block.
type Transport interface {
	// Wake says that the session has something to Send.
	Wake()
	// Close ends the connection, after which the leader expects a Leave.
	Close(cause error)
}

// Session is one connection of one worker, from its hello on.
type Session struct {
	Node      string
	Lease     time.Duration // as its worker was told
	Transport Transport
	// Outdated, if set before Join, says that the worker speaks the protocol before the server's.
	Outdated bool
	// OneHost, if set before Join, says that no worker can join from another host than the server's.
	OneHost bool
	// Vet, if set before Join, may change or refuse what the worker offers.
	Vet func(*state.NodeSpec) error
	// Begun, if set before Join, are attempts that are known to have begun on the node. If the worker does
	// not list one, it has ended, and the store has lost that end by going back to an earlier state.
	Begun []job.AttemptID

	number      int64 // sessions that are opened later have higher numbers
	incarnation string
	drained     []resource.Device // the devices that its worker was last told are drained
	toldDrains  bool
	idle        map[job.AttemptID]bool // the attempts that its worker last said are idle or silent
	encode      func(*state.Order) *wire.Order
	pending     *update // to be posted once this batch is stored
	outbox      outbox
}

// registry knows which session speaks for each node.
type registry struct {
	opened     atomic.Int64
	sessions   map[string]*Session
	lastJoined map[string]int64 // for each node, the number of the last session to join, which may have left
}

// Open begins a session. Call it before the worker is welcomed.
func (r *registry) Open(node string, lease time.Duration, transport Transport) *Session {
	return &Session{Node: node, Lease: lease, Transport: transport, encode: launch.Order, number: r.opened.Add(1), idle: map[job.AttemptID]bool{}}
}

// Session returns the session that has joined as a node, or nil.
func (r *registry) Session(node string) *Session { return r.sessions[node] }

// Transports returns the transports of the sessions that have joined, in no order.
func (r *registry) Transports() (all []Transport) {
	for _, s := range r.sessions {
		all = append(all, s.Transport)
	}
	return all
}

// Join gives a node to a session, and returns the session that it replaces, if any.
func (l *Leader) Join(s *Session, join *wire.Join) (*Session, error) {
	node, err := nodeFromWire(s.Node, join)
	if err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	node.Outdated = s.Outdated
	if s.Vet != nil {
		if err := s.Vet(&node); err != nil {
			return nil, err
		}
	}
	if join.Container {
		s.encode = launch.OrderInContainer
	} else if s.OneHost {
		s.encode = launch.OrderOnOneHost
	}
	old := l.sessions[s.Node]
	switch {
	case s.number < l.lastJoined[s.Node]:
		// This join was delayed on the way. Its worker has since opened another session, so its report is out
		// of date.
		return nil, errorf(connect.CodeUnavailable, "node %s has joined in a later session", s.Node)
	case old != nil && old.incarnation != join.Incarnation:
		l.pendingFor(old) // probes the old connection: if its host has restarted, even an empty message breaks it
		return nil, errorf(connect.CodeAlreadyExists, "another worker is connected as node %s: give this one a different --node-name", s.Node)
	}
	for _, id := range s.Begun {
		if !slices.Contains(join.Attempts, int64(id)) {
			l.Core.Finish(s.Node, id, sched.Result{Ending: sched.Abandoned, Note: "its result was lost when the database went back to an earlier state"})
		}
	}
	conditions := conditionsFromWire(&wire.Conditions{Devices: join.Conditions, Unfit: join.Unfit, Stuck: join.Stuck})
	report := sched.Report{
		Incarnation: join.Incarnation, Attempts: convert.Numbers[job.AttemptID](join.Attempts),
		Lease: s.Lease, LeaseEnded: join.LeaseEnded, Conditions: conditions,
	}
	if err := l.Core.Join(node, report); err != nil {
		return nil, connect.NewError(connect.CodeFailedPrecondition, err)
	}
	if old != nil {
		l.forgetIdleness(old)
		old.Transport.Close(errorf(connect.CodeAborted, "node %s has connected again", s.Node))
	}
	s.incarnation, l.sessions[s.Node], l.lastJoined[s.Node] = join.Incarnation, s, s.number
	return old, nil
}

// Leave ends a session, and reports whether it still spoke for its node.
func (l *Leader) Leave(s *Session, lastHeard time.Time) bool {
	if l.sessions[s.Node] != s {
		return false
	}
	delete(l.sessions, s.Node)
	l.forgetIdleness(s)
	l.Core.Disconnect(s.Node, lastHeard)
	return true
}

// Remove forgets a node, and tells its worker, if one is connected, not to come back.
func (l *Leader) Remove(node string) {
	l.dismiss(node)
	l.Core.Remove(node)
}

// Reclaim is Remove for a pool's node. It reports false if the node must first outlast its lease, and
// is then to be called again.
func (l *Leader) Reclaim(node string, loss sched.Loss, now time.Time) (gone bool) {
	connected := l.sessions[node] != nil
	l.dismiss(node)
	gone = l.Core.Reclaim(node, loss)
	if !gone && connected {
		l.Core.Disconnect(node, now)
	}
	return gone
}

func (l *Leader) dismiss(node string) {
	if s := l.sessions[node]; s != nil {
		s.Transport.Close(errorf(connect.CodeNotFound, "node %s has been removed", node))
	}
	delete(l.sessions, node)
	delete(l.lastJoined, node)
}

// Hear applies all of a worker's message but its output. The core heeds a node
// only about its own attempts, and a session that has been replaced is not heard.
func (l *Leader) Hear(s *Session, message *wire.WorkerMessage) {
	if l.sessions[s.Node] != s {
		return
	}
	if message.Conditions != nil {
		l.Core.Observe(s.Node, conditionsFromWire(message.Conditions))
	}
	if message.Leaving {
		_ = l.Core.BeginReclaim(s.Node) // a session's node is known
	}
	if message.Renewal != 0 {
		l.pendingFor(s).renewed = message.Renewal
	}
	for _, port := range message.Ports {
		if port.Port > 0 && port.Port <= maxPort {
			l.Core.SetPort(s.Node, job.AttemptID(port.Attempt), int(port.Port))
		}
	}
	for _, call := range message.Calls {
		if call.Withdrawn {
			l.Core.Withdraw(s.Node, job.AttemptID(call.Attempt), int(call.Call))
		} else {
			l.Core.Arrive(s.Node, job.AttemptID(call.Attempt), int(call.Call), call.Value)
		}
	}
	for _, result := range message.Results {
		l.Core.Finish(s.Node, job.AttemptID(result.Attempt), resultFromWire(result))
		delete(s.idle, job.AttemptID(result.Attempt))
		pending := l.pendingFor(s)
		pending.acknowledged = append(pending.acknowledged, result.Attempt)
	}
}

// post moves the session's pending update to its outbox.
func (s *Session) post() {
	if s.outbox.add(s.pending) {
		s.Transport.Wake()
	} else {
		s.Transport.Close(errorf(connect.CodeResourceExhausted, "the worker does not read what it is sent"))
	}
	s.pending = nil
}

// Send empties the session's outbox into send. Unlike the leader's methods, it may be called from
// another goroutine.
func (s *Session) Send(send func(*wire.ServerMessage) error) error {
	if p := s.outbox.take(); p != nil {
		return p.send(s.encode, send)
	}
	return nil
}

func errorf(code connect.Code, format string, args ...any) error {
	return connect.NewError(code, fmt.Errorf(format, args...))
}

// tellDrains tells a node's worker which devices an operator has drained, if that is news to it.
func (l *Leader) tellDrains(s *Session, node *state.NodeRecord) {
	var drained []resource.Device
	for _, d := range node.Capacity.Devices {
		isIt := func(drain state.DeviceDrain) bool { return drain.Device.Is(d) }
		if node.Drained || slices.ContainsFunc(node.DrainedDevices, isIt) {
			drained = append(drained, d)
		}
	}
	if s.toldDrains && slices.Equal(drained, s.drained) {
		return
	}
	s.drained, s.toldDrains = drained, true
	message := new(wire.Drains)
	for _, d := range drained {
		message.Devices = append(message.Devices, &wire.Device{Name: string(d.Name), Address: d.Address, Uuid: d.UUID})
	}
	l.pendingFor(s).drains = message
}
