package server

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"
	"unicode/utf8"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/internal/convert"
	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/resource"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/version"
	"github.com/allot/allot/internal/wire"
)

type workerService struct{ *Server }

// session is one connection of one worker. Its handler's goroutine receives, a
// second one sends, and a third interrupts both when it is closed.
type session struct {
	server *Server
	stream *connect.BidiStream[wire.WorkerMessage, wire.ServerMessage]
	close  context.CancelCauseFunc
	lease  time.Duration
	node   string
	ledger string

	outbox    outbox
	output    *outputWriter
	heard     signal
	lastHeard time.Time
	released  chan struct{} // closed once it writes to no log any more
}

// Session serves a worker until either side gives up.
func (w workerService) Session(ctx context.Context, stream *connect.BidiStream[wire.WorkerMessage, wire.ServerMessage]) error {
	request := requestOf(ctx)
	if err := request.caller.mayOperate(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	s := &session{
		server:    w.Server,
		stream:    stream,
		close:     cancel,
		lease:     w.settings.Load().Sched.Lease,
		outbox:    outbox{filled: newSignal()},
		output:    newOutputWriter(w.Server),
		heard:     newSignal(),
		lastHeard: time.Now(),
		released:  make(chan struct{}),
	}
	var helpers sync.WaitGroup
	helpers.Go(func() { s.guard(ctx, request.control) })
	err := s.open(ctx)
	if err == nil {
		helpers.Go(func() { s.close(s.outbox.send(ctx, stream)) })
		err = s.listen(ctx)
	}
	s.close(err)
	err = context.Cause(ctx)
	s.leave(context.WithoutCancel(ctx), err)
	helpers.Wait()
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// guard closes the session after a lease of silence or with the server, and then
// interrupts whatever it is blocked in.
func (s *session) guard(ctx context.Context, control *http.ResponseController) {
	// Silence is counted in ticks, of which a server that was paused sees only one,
	// so that it does not blame workers for its own absence.
	const ticksPerLease = 8
	ticker := time.NewTicker(max(s.lease/ticksPerLease, time.Millisecond))
	defer ticker.Stop()
	for silent := 0; ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-s.server.closing:
			s.close(s.server.loop.endedError())
		case <-ticker.C:
			if s.heard.take() {
				silent = 0
			} else if silent++; silent >= ticksPerLease {
				s.close(errorf(connect.CodeDeadlineExceeded, "the worker was silent for its lease of %s", job.FormatDuration(s.lease)))
			}
		}
	}
	_ = control.SetWriteDeadline(time.Now().Add(drainTime))
	_ = control.SetReadDeadline(time.Now())
}

func (s *session) receive() (*wire.WorkerMessage, error) {
	message, err := s.stream.Receive()
	if err == nil {
		s.lastHeard = time.Now()
		s.heard.raise()
	}
	return message, err
}

// open goes through hello, welcome, join and joined.
func (s *session) open(ctx context.Context) error {
	message, err := s.receive()
	if err != nil {
		return err
	}
	switch hello := message.Hello; {
	case hello == nil:
		return errorf(connect.CodeInvalidArgument, "a session opens with hello")
	case hello.Protocol != wire.Protocol:
		return errorf(connect.CodeFailedPrecondition, "the worker (allot %s) speaks protocol %d, but the server (allot %s) speaks %d: run the same release on both",
			hello.Release, hello.Protocol, version.String(), wire.Protocol)
	}
	s.node = message.Hello.Node
	welcome := &wire.Welcome{Store: s.server.store.ID(), Lease: durationpb.New(s.lease), LogLimit: s.output.logs.Limit}
	if err := s.stream.Send(&wire.ServerMessage{Welcome: welcome}); err != nil {
		return err
	}
	if message, err = s.receive(); err != nil {
		return err
	}
	if err := s.join(ctx, message.Join); err != nil {
		return err
	}
	return s.stream.Send(&wire.ServerMessage{Joined: true})
}

func (s *session) join(ctx context.Context, join *wire.Join) error {
	if join == nil {
		return errorf(connect.CodeInvalidArgument, "a welcome is answered with join")
	}
	node, err := nodeFromWire(s.node, join)
	if err != nil {
		return withCode(connect.CodeInvalidArgument, err)
	}
	s.ledger = join.Ledger
	var replaced *session
	err = s.server.loop.change(ctx, func(l *loop) (err error) {
		replaced, err = l.join(s, node, sched.Report{Ledger: join.Ledger, Attempts: convert.Numbers[job.AttemptID](join.Attempts)})
		return err
	})
	if replaced != nil {
		<-replaced.released // a log has one writer at a time
	}
	return err
}

func nodeFromWire(name string, join *wire.Join) (sched.NodeSpec, error) {
	node := sched.NodeSpec{
		Name:      name,
		Host:      join.Host,
		Partition: join.Partition,
		Labels:    join.Labels,
		Capacity:  resource.Capacity{CPUs: resource.Amount(join.Cpus), Memory: resource.MiB(join.MemoryMib)},
	}
	if name == "" {
		return node, errors.New("a node needs a name")
	}
	texts := []string{name, join.Host, join.Partition}
	for key, value := range join.Labels {
		texts = append(texts, key, value)
	}
	for _, d := range join.Devices {
		node.Capacity.Devices = append(node.Capacity.Devices, resource.Device{Name: resource.Name(d.Name), Address: d.Address, Model: d.Model, Memory: resource.MiB(d.MemoryMib)})
		texts = append(texts, d.Address, d.Model)
	}
	for _, text := range texts {
		// The store would not give it back unchanged.
		if !utf8.ValidString(text) {
			return node, errorf(connect.CodeInvalidArgument, "the worker's %q is not UTF-8", text)
		}
	}
	return node, node.Capacity.Validate()
}

// listen stores the worker's output itself, and passes all else to the loop.
func (s *session) listen(ctx context.Context) error {
	for ctx.Err() == nil {
		message, err := s.receive()
		if err != nil {
			return err
		}
		s.output.write(s.node, message.Output)
		message.Output = nil
		for _, result := range message.Results {
			s.output.finish(result)
		}
		if len(message.Ports)+len(message.Calls)+len(message.Results) == 0 {
			continue
		}
		hear := func(l *loop) error {
			l.hear(s, message)
			return nil
		}
		if err := s.server.loop.post(ctx, &input{apply: hear}); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (s *session) leave(ctx context.Context, cause error) {
	s.output.close()
	close(s.released)
	if s.lease != s.server.settings.Load().Sched.Lease {
		s.lastHeard = time.Now() // it was not told to speak as often as the new lease asks
	}
	// This fails only if the loop has ended, and the next server grants a fresh lease.
	_ = s.server.loop.post(ctx, &input{apply: func(l *loop) error {
		l.leave(s, s.lastHeard, cause)
		return nil
	}})
}
