package faultsim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/server/leader"
)

var errSilent = errors.New("silent for a lease")

// server is a server for as long as it believes that it leads: the real leader
// inside a simulated loop.
type server struct {
	actor
	*leader.Leader

	w        *world
	config   sched.Config
	store    *store
	sessions []*session
	inputs   []input
	busy     bool      // a batch is due or under way
	alarm    time.Time // the earliest that is set
}

// input applies an event, and returns what to do once that is stored, or nil.
type input func() (reply func())

// elect starts a leader, which deposes any other.
func (w *world) elect() {
	w.disk.epoch++
	l := &server{actor: actor{name: fmt.Sprint("server", w.disk.epoch), clock: w.newClock()}, w: w, config: w.config}
	l.config.Lease /= oneOf[time.Duration](w, 1, 1, 1, 3) // an operator may have changed it
	l.store = &store{w: w, owner: &l.actor, epoch: w.disk.epoch}
	l.Leader = leader.New(l.store, l.config, w.timeOf(&l.actor), w.disk.Load())
	w.servers = append(w.servers, l)
	w.logf(l.name, "leads, with a lease of %s and %d attempts running", l.config.Lease, len(w.disk.Running))
	l.wake()
}

func (l *server) deposed() bool { return l.store.epoch != l.w.disk.epoch }

// exit ends a leader. Unless its host went with it, its connections are closed.
func (l *server) exit(cause error, withHost bool) {
	w := l.w
	w.logf(l.name, "exits: %v", cause)
	l.dead, l.pausedUntil = true, 0
	w.servers = slices.DeleteFunc(w.servers, func(other *server) bool { return other == l })
	for _, s := range l.sessions {
		if withHost {
			s.conn.down.reset(false)
		} else {
			s.conn.down.close(cause)
		}
	}
	if !l.deposed() {
		w.after(nil, oneOf(w, 50*ms, 50*ms, w.leases(0.3), w.leases(2)), w.elect)
	}
}

func (l *server) post(in input) {
	l.inputs = append(l.inputs, in)
	l.wake()
}

func (l *server) wake() {
	if !l.busy {
		l.busy = true
		l.w.after(&l.actor, l.w.between(0, ms), l.apply)
	}
}

// apply, commit and each session's sending are separate steps, so that anything can
// come between them.
func (l *server) apply() {
	var replies []func()
	batch := l.inputs
	l.inputs = nil
	l.Core.Advance(l.w.timeOf(&l.actor))
	for _, in := range batch {
		if reply := in(); reply != nil {
			replies = append(replies, reply)
		}
	}
	l.Core.Schedule()
	l.w.after(&l.actor, l.w.between(ms/10, 5*ms), func() { l.commit(replies) })
	l.mayCrash()
}

func (l *server) commit(replies []func()) {
	if _, err := l.Commit(); err != nil {
		l.exit(err, false)
		return
	}
	l.w.auditMemory(l)
	for _, reply := range replies {
		if l.mayCrash() {
			return
		}
		reply()
	}
	l.busy = false
	if len(l.inputs) > 0 {
		l.wake()
	}
	if at, due := l.Core.NextWake(); due && (l.alarm.IsZero() || at.Before(l.alarm)) {
		l.alarm = at
		l.w.after(&l.actor, at.Sub(l.w.timeOf(&l.actor)), func() {
			if l.alarm.Equal(at) {
				l.alarm = time.Time{}
				l.wake()
			}
		})
	}
	l.mayCrash()
}

func (l *server) mayCrash() bool {
	if !l.w.chance(l.w.odds.serverCrash) {
		return false
	}
	l.w.counts[serverCrashes]++
	l.exit(errKilled, l.w.chance(0.2))
	return true
}

// session is the server's end of a connection, and the leader's Transport.
type session struct {
	*leader.Session // nil until hello

	l         *server
	conn      *connection
	lastHeard time.Time
	joining   bool
	joined    bool
	closed    bool
}

func (l *server) accept(c *connection) *session {
	s := &session{l: l, conn: c, lastHeard: l.w.timeOf(&l.actor)}
	l.sessions = append(l.sessions, s)
	s.guard()
	return s
}

func (s *session) guard() {
	w := s.l.w
	switch left := s.l.config.Lease - w.timeOf(&s.l.actor).Sub(s.lastHeard); {
	case s.closed:
	case left <= 0:
		s.Close(errSilent)
	default:
		w.after(&s.l.actor, left+w.leases(1.0/8), s.guard)
	}
}

func (s *session) receive(m *wire.WorkerMessage) {
	l, w := s.l, s.l.w
	if s.closed {
		return
	}
	s.lastHeard = w.timeOf(&l.actor)
	switch {
	case s.Session == nil:
		s.Session = l.Open(m.Hello.Node, l.config.Lease, s)
		s.conn.down.send(&wire.ServerMessage{Welcome: &wire.Welcome{Lease: durationpb.New(l.config.Lease)}})
	case !s.joining:
		s.joining = true
		l.post(func() func() { return s.join(m.Join) })
	default:
		l.post(func() func() {
			if l.Session(s.Node) != s.Session {
				w.counts[lateMessages]++
			}
			l.Hear(s.Session, m)
			return nil
		})
	}
}

func (s *session) join(join *wire.Join) (reply func()) {
	w := s.l.w
	replaced, err := s.l.Join(s.Session, join)
	switch {
	case replaced != nil:
		w.counts[sessionsReplaced]++
	case connect.CodeOf(err) == connect.CodeUnavailable:
		w.counts[lateJoins]++
	case connect.CodeOf(err) == connect.CodeAlreadyExists:
		w.counts[namesTaken]++
	}
	if err != nil {
		return func() { s.Close(err) }
	}
	return func() {
		s.joined = true
		s.conn.down.send(&wire.ServerMessage{Joined: true})
		s.Wake()
	}
}

func (s *session) Wake() {
	s.l.w.after(&s.l.actor, s.l.w.between(0, 2*ms), func() {
		if s.joined {
			_ = s.Send(func(m *wire.ServerMessage) error {
				s.l.w.auditMessage(s.Node, m)
				s.conn.down.send(m)
				if len(m.Orders) > 0 && s.l.w.chance(s.l.w.odds.pause) {
					s.l.w.pause(s.conn.down.reader)
				}
				return nil
			})
		}
	})
}

func (s *session) Close(cause error) {
	l := s.l
	if s.closed {
		return
	}
	s.closed = true
	s.conn.down.close(cause)
	l.sessions = slices.DeleteFunc(l.sessions, func(other *session) bool { return other == s })
	if s.Session != nil {
		l.post(func() func() {
			if l.Leave(s.Session, s.lastHeard) {
				l.w.logf(l.name, "%s has left: %v", s.Node, cause)
			}
			return nil
		})
	}
}
