package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/wire"
)

const (
	firstRetry = 10 * time.Millisecond
	lastRetry  = 500 * time.Millisecond
	// handshakeWait bounds the time from dialling to having joined.
	handshakeWait = 30 * time.Second
	// nameWait gives the server time to notice that a name's last worker has gone.
	nameWait = 2 * time.Second
)

// errNameTaken asks for another default name.
var errNameTaken = errors.New("the node's name is taken")

// otherStore names the server's store, which is not the one that the folder's attempts belong to.
type otherStore string

func (otherStore) Error() string { return "the server has another store" }

type stream = connect.BidiStreamForClientSimple[wire.WorkerMessage, wire.ServerMessage]

// sessions keeps a node connected to its server.
type sessions struct {
	cfg    Config
	folder *folder
	node   *node
	joined bool // ever
	away   bool // an outage has been logged
}

// run holds one session after another, until ctx ends or another cannot help.
func (s *sessions) run(ctx context.Context) error {
	var refusedSince time.Time
	for pause := firstRetry; ; pause = min(2*pause, lastRetry) {
		began := time.Now()
		err := s.session(ctx)
		if _, changed := errors.AsType[otherStore](err); changed || ctx.Err() != nil {
			return err
		}
		switch connect.CodeOf(err) {
		case connect.CodeFailedPrecondition, connect.CodeInvalidArgument, connect.CodePermissionDenied, connect.CodeUnauthenticated, connect.CodeAborted:
			if connect.IsWireError(err) {
				return s.refusal(err)
			}
		case connect.CodeAlreadyExists:
			if refusedSince.IsZero() {
				refusedSince = began
			}
			switch {
			case s.joined: // most likely by this worker's own last session
			case s.cfg.Name == "" && !s.node.hasAttempts():
				return errNameTaken
			case time.Since(refusedSince) > nameWait:
				return s.refusal(err)
			}
		default:
		}
		if !s.away {
			s.away = true
			s.cfg.Log.Warn("no connection to the server; tasks go on, and the worker keeps trying", "error", err)
		}
		if time.Since(began) > lastRetry {
			pause = firstRetry
		}
		select {
		case <-time.After(pause/2 + rand.N(pause/2)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *sessions) refusal(err error) error {
	refusal, _ := errors.AsType[*connect.Error](err)
	return fmt.Errorf("the server refused node %q: %s", s.folder.name, refusal.Message())
}

// session returns why it ended.
func (s *sessions) session(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := s.cfg.Client.Session(ctx)
	if err != nil {
		return err
	}
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer stream.CloseResponse() //nolint:errcheck // the session has already failed
	defer cancel()
	helpers.Go(func() {
		<-ctx.Done()
		_ = stream.CloseRequest() // HTTP/2 heeds ctx only when it is not waiting for more to send
	})

	slow := time.AfterFunc(handshakeWait, cancel)
	lease, m, err := s.handshake(stream)
	slow.Stop()
	if err != nil {
		return err
	}
	s.announce()
	helpers.Go(func() {
		// io.EOF means that Receive has the reason.
		if err := s.speak(ctx, stream, lease); !errors.Is(err, io.EOF) {
			cancel()
		}
	})
	for ; err == nil; m, err = stream.Receive() {
		s.node.receive(m)
	}
	if connect.CodeOf(err) == connect.CodeAborted {
		return err // a copy of this worker has taken its place, and they must not take turns
	}
	// Whatever its code, this is no refusal: a real one comes again at the next handshake.
	return connect.NewError(connect.CodeUnavailable, err)
}

// handshake returns the message that says that the node has joined.
func (s *sessions) handshake(stream *stream) (lease time.Duration, joined *wire.ServerMessage, err error) {
	reply, err := exchange(stream, &wire.WorkerMessage{Hello: &wire.Hello{Protocol: wire.Protocol, Release: s.cfg.Release, Node: s.folder.name}})
	if err != nil {
		return 0, nil, err
	}
	welcome := reply.GetWelcome()
	if lease = welcome.GetLease().AsDuration(); lease <= 0 {
		return 0, nil, errors.New("the server's welcome names no lease")
	}
	if known := s.folder.memory.Store; known != welcome.Store {
		if known != "" || s.node.hasAttempts() {
			return 0, nil, otherStore(welcome.Store)
		}
		if err := s.folder.renew(welcome.Store); err != nil {
			return 0, nil, err
		}
	}
	joined, err = exchange(stream, &wire.WorkerMessage{Join: s.node.join(welcome)})
	if err == nil && !joined.Joined {
		err = errors.New("the server did not confirm the join")
	}
	return lease, joined, err
}

func exchange(stream *stream, m *wire.WorkerMessage) (*wire.ServerMessage, error) {
	if err := stream.Send(m); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return stream.Receive()
}

func (s *sessions) announce() {
	s.cfg.Log.Info("joined the server")
	if !s.joined && s.cfg.Joined != nil {
		s.cfg.Joined(s.folder.name)
	}
	s.joined, s.away = true, false
}

// speak sends what there is to say. What comes up during one send goes in the next.
func (s *sessions) speak(ctx context.Context, stream *stream, lease time.Duration) error {
	renewal := time.NewTicker(max(lease/4, time.Millisecond))
	defer renewal.Stop()
	for {
		m := s.node.next()
		if m == nil {
			select {
			case <-s.node.wake:
				continue
			case <-renewal.C:
				m = new(wire.WorkerMessage)
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if err := stream.Send(m); err != nil {
			return err
		}
	}
}
