package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http/httptrace"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/protocol/tunnel"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/supervise"
)

const (
	// HandshakeWait bounds the time from dialling to having joined.
	HandshakeWait = 10 * time.Second
	// remindAfter is how often an outage is logged, since its cause may change.
	remindAfter = time.Minute
	// nameWait gives the server time to notice that the last worker of the same name has gone.
	nameWait = 2 * time.Second
)

var (
	// errNameTaken tells Run to try the next default name.
	errNameTaken = errors.New("the node's name is taken")
	errQuiet     = errors.New("the server does not answer")
	errRemoved   = errors.New("the node was removed with `allot node remove`, and its tasks were killed")
)

// otherStore is the error for a server whose store is not the one that the folder's attempts belong to.
// Its value is the id of the server's store.
type otherStore string

func (otherStore) Error() string { return "the server has another store" }

type stream = connect.BidiStreamForClientSimple[wire.WorkerMessage, wire.ServerMessage]

// sessions keeps a node connected to its server.
type sessions struct {
	cfg    Config
	folder *folder
	node   *node
	redial Redial
	joined bool      // some session has joined
	warned time.Time // when the current outage was last logged
}

// run opens one session after another, until ctx ends or an error comes that a new session would not
// cure.
func (s *sessions) run(ctx context.Context) error {
	var refusedSince time.Time
	for {
		began := time.Now()
		err := s.session(ctx)
		if _, changed := errors.AsType[otherStore](err); changed || errors.Is(err, errRemoved) || ctx.Err() != nil {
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
			case s.joined: // the name is most likely taken by this worker's own last session
			case s.cfg.Name == "" && !s.node.hasAttempts():
				return errNameTaken
			case time.Since(refusedSince) > nameWait:
				return s.refusal(err)
			}
		default:
		}
		if time.Since(s.warned) > remindAfter {
			s.warned = time.Now()
			s.cfg.Log.Warn("no connection to the server; the worker keeps trying", "error", err)
		}
		if !pace.Sleep(ctx, s.redial.Pause(time.Since(began), err)) {
			return ctx.Err()
		}
	}
}

func (s *sessions) refusal(err error) error {
	refusal, _ := errors.AsType[*connect.Error](err)
	return fmt.Errorf("the server refused node %q: %s", s.folder.name, refusal.Message())
}

// session joins the server and exchanges messages with it. It returns why that ended.
func (s *sessions) session(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer func() {
		cancel(nil)
		if errors.Is(context.Cause(ctx), errQuiet) {
			err = errQuiet
		}
	}()
	slow := time.AfterFunc(HandshakeWait, func() { cancel(errQuiet) })
	defer slow.Stop()
	var route route
	// net/http keeps to the frame size that it knows when the body begins. The header makes the body wait
	// until the server has announced its frame size.
	calling, call := connect.NewClientContext(route.trace(ctx))
	call.RequestHeader().Set("Expect", "100-continue")
	stream, err := s.cfg.Client.Session(calling)
	if err != nil {
		return err
	}
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer stream.CloseResponse() //nolint:errcheck // the session has already failed
	defer cancel(nil)
	helpers.Go(func() {
		<-ctx.Done()
		_ = stream.CloseRequest() // HTTP/2 heeds ctx only when it is not waiting for more to send
	})

	lease, err := s.handshake(stream, &route)
	if err != nil {
		return err
	}
	slow.Stop()
	s.redial.Joined(lease)
	s.announce()
	c := &joinedSession{node: s.node, stream: stream, due: pace.NewSignal(), lease: lease, tunnels: tunnel.NewMux()}
	defer c.tunnels.Close()
	helpers.Go(func() { cancel(c.renewLoop(ctx)) })
	helpers.Go(func() {
		// io.EOF means that Receive has the reason.
		if err := c.sendLoop(ctx); !errors.Is(err, io.EOF) {
			cancel(err)
		}
	})
	switch err := c.receiveLoop(); connect.CodeOf(err) {
	case connect.CodeAborted:
		return err // a copy of this worker has taken its place, and rejoining would displace that copy in turn
	case connect.CodeNotFound:
		return errRemoved
	default:
		// Drop the error's code, so that it is not taken for a refusal. A real refusal comes again at the
		// next handshake.
		return errors.New(err.Error())
	}
}

// handshake joins the server, and acts on its confirmation.
func (s *sessions) handshake(stream *stream, route *route) (*Lease, error) {
	reply, err := exchange(stream, &wire.WorkerMessage{Hello: &wire.Hello{Protocol: wire.Protocol, Release: s.cfg.Release, Node: s.folder.name}})
	if err != nil {
		return nil, err
	}
	welcome := reply.GetWelcome()
	length := welcome.GetLease().AsDuration()
	if length <= 0 {
		return nil, errors.New("the server's welcome names no lease")
	}
	if known := s.folder.state.Store; known != welcome.Store {
		if known != "" || s.node.hasAttempts() {
			return nil, otherStore(welcome.Store)
		}
		if err := s.folder.renew(welcome.Store); err != nil {
			return nil, err
		}
	}
	join, sent := s.node.join(welcome, cmp.Or(s.cfg.Host, route.host())), supervise.Uptime()
	reply, err = exchange(stream, &wire.WorkerMessage{Join: join})
	if err != nil {
		return nil, err
	} else if !reply.Joined {
		return nil, errors.New("the server did not confirm the join")
	}
	lease := NewLease(length, sent, supervise.Uptime())
	s.node.extendLease(lease.End())
	s.node.receive(reply)
	return lease, nil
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
	s.joined, s.warned = true, time.Time{}
}

// route is this machine's end of its connection to the server.
type route struct{ local atomic.Pointer[net.TCPAddr] }

func (r *route) trace(ctx context.Context) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		if address, ok := info.Conn.LocalAddr().(*net.TCPAddr); ok {
			r.local.Store(address)
		}
	}})
}

// host returns the address at which others should reach this machine. It prefers the one on the
// server's network, since the machine's name need not resolve elsewhere.
func (r *route) host() string {
	if address := r.local.Load(); address != nil && address.IP.IsGlobalUnicast() {
		return address.IP.String()
	}
	name, _ := os.Hostname() // Run has checked it
	return name
}
