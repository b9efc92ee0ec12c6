package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/base/version"
	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/tunnel"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/server/api"
	"github.com/allot/allot/internal/server/gate"
	"github.com/allot/allot/internal/server/leader"
	"github.com/allot/allot/internal/server/rpc"
)

// maxQueuedBytes is how far a worker's messages may run ahead of the loop.
const maxQueuedBytes = 64 << 10

// workerService implements wire.WorkerServiceHandler. Its calls about snapshots are in snapshots.go.
type workerService struct{ *Server }

// session is one connection of one worker, and its leader.Transport. The handler's goroutine receives,
// a second one sends, and a watchdog interrupts both when the session is closed.
type session struct {
	*leader.Session // nil until hello

	server *Server
	stream *connect.BidiStream[wire.WorkerMessage, wire.ServerMessage]
	cancel context.CancelCauseFunc
	lease  time.Duration
	worker api.Worker // what its worker has said of itself

	tunnels *tunnel.Mux

	output    *outputWriter
	filled    pace.Signal // there is something to send
	heard     pace.Signal
	lastHeard time.Time
	released  chan struct{} // closed once it writes to no log any more
}

func (s *session) Wake()             { s.filled.Raise() }
func (s *session) Close(cause error) { s.cancel(cause) }

// Session serves a worker until either side gives up.
func (w workerService) Session(ctx context.Context, stream *connect.BidiStream[wire.WorkerMessage, wire.ServerMessage]) error {
	request := gate.RequestOf(ctx)
	ctx, cancel := context.WithCancelCause(ctx)
	s := &session{
		server:    w.Server,
		stream:    stream,
		cancel:    cancel,
		lease:     w.settings.Load().Sched.Lease,
		output:    newOutputWriter(w.Server),
		tunnels:   tunnel.NewMux(),
		filled:    pace.NewSignal(),
		heard:     pace.NewSignal(),
		lastHeard: time.Now(),
		released:  make(chan struct{}),
	}
	var sender sync.WaitGroup
	interrupted := s.startWatchdog(ctx, request.Control)
	err := s.open(ctx)
	if err == nil {
		sender.Go(func() { s.Close(s.sendLoop(ctx)) })
		err = s.receiveLoop(ctx)
	}
	s.Close(err)
	err = context.Cause(ctx)
	s.leave(context.WithoutCancel(ctx), err)
	sender.Wait()
	<-interrupted // the response is not to be used once the handler has returned
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// startWatchdog closes the session when the worker has been silent for a lease, or when the term ends. Once
// the session is closed, it interrupts any read or write that is blocked, and closes done. It has no
// goroutine of its own, since a server may have thousands of sessions.
func (s *session) startWatchdog(ctx context.Context, control *http.ResponseController) (done <-chan struct{}) {
	// Silence is counted in ticks. A server that was paused sees only one tick, so it does not blame
	// workers for its own absence.
	const ticksPerLease = 8
	tick, silent := max(s.lease/ticksPerLease, time.Millisecond), 0
	var ticker *time.Timer
	ticker = time.AfterFunc(math.MaxInt64, func() {
		silent++
		if s.heard.Take() {
			silent = 0
		} else if silent >= ticksPerLease {
			s.Close(rpc.Errorf(connect.CodeDeadlineExceeded, "the worker was silent for its lease of %s", job.FormatDuration(s.lease)))
		}
		if ctx.Err() == nil {
			ticker.Reset(tick)
		}
	})
	ticker.Reset(tick) // only now that the variable is set

	l, interrupted := s.server.loop, make(chan struct{})
	leaveTerm := context.AfterFunc(s.server.closing, func() { s.Close(l.endedError()) })
	context.AfterFunc(ctx, func() {
		defer close(interrupted)
		ticker.Stop()
		leaveTerm()
		_ = control.SetWriteDeadline(time.Now().Add(gate.DrainTime))
		_ = control.SetReadDeadline(time.Now())
	})
	return interrupted
}

func (s *session) receive() (*wire.WorkerMessage, error) {
	message, err := s.stream.Receive()
	if err == nil {
		s.lastHeard = time.Now()
		s.heard.Raise()
	}
	return message, err
}

// open performs the handshake: the worker's hello, the server's welcome, the worker's join, and the
// server's joined.
func (s *session) open(ctx context.Context) error {
	message, err := s.receive()
	if err != nil {
		return err
	}
	if err := s.admit(ctx, message.Hello); err != nil {
		return err
	}
	s.Session = s.server.loop.leader.Open(message.Hello.Node, s.lease, s)
	s.Outdated = message.Hello.Protocol < wire.Protocol
	s.OneHost = s.server.settings.Load().Listen == ""
	s.worker.Release = fmt.Sprintf("%.100s", message.Hello.Release)
	welcome := &wire.Welcome{Store: s.server.store.ID(), Lease: durationpb.New(s.lease), LogLimit: s.output.logs.Limit}
	welcome.Presence = string(s.server.presence)
	if err := s.stream.Send(&wire.ServerMessage{Welcome: welcome}); err != nil {
		return err
	}
	message, err = s.receive()
	if err != nil {
		return err
	}
	s.worker.Fence = leader.FenceFromWire(message.GetJoin().GetFence())
	incarnation := message.GetJoin().GetIncarnation()
	s.Vet = func(node *state.NodeSpec) error {
		return s.server.checkPoolWorker(node, incarnation, gate.RequestOf(ctx).Caller)
	}
	s.Begun = s.begun(ctx, message.GetJoin().GetAttempts())
	var replaced *session
	err = s.server.loop.call(ctx, &input{fromWorker: true, apply: func(l *loop) (err error) {
		replaced, err = l.join(s, message.Join)
		return err
	}})
	if err != nil {
		return err
	}
	if replaced != nil {
		<-replaced.released // a log has one writer at a time
	}
	return s.stream.Send(&wire.ServerMessage{Joined: true, Received: s.output.received(s.Node, message.Join.Attempts)})
}

func (s *session) admit(ctx context.Context, hello *wire.Hello) error {
	if hello == nil {
		return rpc.Errorf(connect.CodeInvalidArgument, "a session opens with hello")
	}
	if err := wire.CheckProtocol(hello, version.String()); err != nil {
		return rpc.WithCode(connect.CodeFailedPrecondition, err)
	}
	if err := leader.CheckName(hello.Node); err != nil {
		return rpc.WithCode(connect.CodeInvalidArgument, err)
	}
	return s.server.gate.AuthorizeWorker(ctx, hello.Node)
}

// sendLoop empties the outbox whenever it is filled, and a last time when ctx ends.
func (s *session) sendLoop(ctx context.Context) error {
	for {
		select {
		case <-s.filled:
			if err := s.Send(s.stream.Send); err != nil {
				return err
			}
		case <-s.tunnels.Due():
			if err := s.stream.Send(&wire.ServerMessage{Packets: s.tunnels.Take()}); err != nil {
				return err
			}
		case <-ctx.Done():
			return s.Send(s.stream.Send)
		}
	}
}

// receiveLoop reads the worker's messages. It stores output, notes measurements and numbers, and delivers
// tunnels' packets by itself, and passes all else to the loop.
func (s *session) receiveLoop(ctx context.Context) error {
	for queued := 0; ctx.Err() == nil; {
		message, err := s.receive()
		if err != nil {
			return err
		}
		s.tunnels.Deliver(message.Packets, nil)
		s.output.write(s.Node, message.Output)
		idleness := s.server.loop.live.SetUse(s.Node, message.Uses)
		numbersDue := s.server.loop.live.SetNumbers(s.Node, message.Numbers)
		message.Output, message.Uses, message.Numbers, message.Packets = nil, nil, nil, nil
		for _, result := range message.Results {
			s.output.finish(result)
		}
		size := proto.Size(message)
		if size == 0 && !numbersDue && len(idleness) == 0 {
			continue
		}
		hear := &input{fromWorker: true, apply: func(l *loop) error {
			l.leader.HearIdleness(s.Session, idleness)
			l.leader.Hear(s.Session, message)
			return nil
		}}
		queued += size
		if queued < maxQueuedBytes {
			err = s.server.loop.post(ctx, hear)
		} else {
			queued, err = 0, s.server.loop.call(ctx, hear)
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (s *session) leave(ctx context.Context, cause error) {
	s.tunnels.Close()
	s.output.close()
	close(s.released)
	if s.Session == nil {
		return
	}
	if s.lease != s.server.settings.Load().Sched.Lease {
		s.lastHeard = time.Now() // the worker was not told to report as often as the new lease asks
	}
	// This fails only if the loop has ended, and the next server grants a fresh lease.
	_ = s.server.loop.post(ctx, &input{fromWorker: true, apply: func(l *loop) error {
		l.leave(s, cause)
		return nil
	}})
}

// begun returns the node's attempts from earlier terms that have output although the worker does not
// list them. They have run and ended, and the store has lost their ends by going back to an earlier
// state.
func (s *session) begun(ctx context.Context, listed []int64) (ids []job.AttemptID) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second) // an object store that is down must not keep a worker out
	defer cancel()
	listed = slices.Sorted(slices.Values(listed))
	for _, id := range s.server.loop.inherited[s.Node] {
		attempt := s.server.loop.live.Get(id)
		if _, known := slices.BinarySearch(listed, int64(id)); known || attempt == nil {
			continue
		}
		log := s.output.logs.OfJob(ctx, attempt.Job, s.server.archive()).Reader(id, 0, func() tasklog.Extent { return tasklog.Extent{Unsure: true} })
		if _, err := log.Next(); err == nil {
			ids = append(ids, id)
		}
		log.Close()
	}
	return ids
}

// join gives a node to a session, and returns the session that it replaces, if any.
func (l *loop) join(s *session, join *wire.Join) (*session, error) {
	old, err := l.leader.Join(s.Session, join)
	if err != nil {
		return nil, err
	}
	l.drainIfRetiring(s.Node)
	node, _ := l.core.Node(s.Node)
	l.log.Info("node joined", "node", s.Node, "offers", node.Capacity.Vector().String())
	if old == nil {
		return nil, nil
	}
	return old.Transport.(*session), nil
}

func (l *loop) leave(s *session, cause error) {
	if l.leader.Leave(s.Session, s.lastHeard.Round(0)) {
		if errors.Is(cause, io.EOF) || errors.Is(cause, context.Canceled) {
			cause = errors.New("the connection was closed")
		}
		l.log.Info("node disconnected", "node", s.Node, "reason", cause)
	}
}
