package supervise

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/duplex"
	"github.com/allot/allot/internal/protocol/wire"
)

const (
	// maxStreams bounds the commands and connections of one attempt, and so a supervisor's memory.
	maxStreams = 128
	// lastWords is how long streams may delay the result of an attempt whose processes are gone.
	lastWords = 2 * time.Second
	// dialTime bounds the wait for a port whose backlog is full.
	dialTime = 10 * time.Second
)

var errEnded = duplex.HangUp{Cause: allotv1.HangUpCause_HANG_UP_CAUSE_ENDED, Message: "the task has ended"}

// streams are what clients have open to one attempt.
type streams struct {
	console *console // nil unless the task is interactive
	outlet  *outlet  // nil unless it is piped
	guests  guests

	settled chan struct{} // set once the processes are gone, and closed once the streams are too
	hurry   func()        // set with settled
	hurried bool

	mu    sync.Mutex
	named map[string]*duplex.End // but for the console's
}

// connect serves a worker's connection for a stream.
func (s *supervisor) connect(opening *wire.Opening, link duplex.Link) {
	a := s.attempt
	if a == nil || a.id != opening.GetStream().GetAttempt() {
		link.Close() // it has ended or is on its way, and the server knows which
		return
	}
	end, err := a.open(opening)
	if err != nil {
		refusal, ok := errors.AsType[duplex.HangUp](err)
		if !ok {
			refusal = duplex.Failure(err)
		}
		end = duplex.New(0)
		end.Close(refusal)
	}
	go end.Run(link) //nolint:errcheck // the client links again
}

// open finds or begins a stream.
func (a *attempt) open(opening *wire.Opening) (*duplex.End, error) {
	s, wanted := &a.streams, opening.Stream
	if wanted.Command == nil && wanted.Port == 0 {
		if s.outlet != nil {
			return s.outlet.open(wanted)
		}
		if s.console == nil {
			return nil, errors.New("the task was started without -i, so it has no stdin to attach to")
		}
		return s.console.open(wanted)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch end := s.named[wanted.Stream]; {
	case end != nil:
		return end, nil
	case s.settled != nil:
		return nil, errEnded
	case wanted.Resume:
		return nil, errors.New("the stream was closed while this client was away")
	case len(s.named) >= maxStreams:
		return nil, fmt.Errorf("the task has %d commands and connections, which is the most", maxStreams)
	}
	end := duplex.New(0)
	if s.named == nil {
		s.named = map[string]*duplex.End{}
	}
	s.named[wanted.Stream] = end
	go s.keep(wanted.Stream, end, opening.Patience.AsDuration())
	if wanted.Command != nil {
		a.host(wanted.Command, end)
	} else {
		go forward(a.command.user, uint16(wanted.Port), end)
	}
	return end, nil
}

// keep forgets a stream once it is closed, and closes it if its client stays away.
func (s *streams) keep(name string, end *duplex.End, patience time.Duration) {
	for end.Err() == nil {
		select {
		case <-end.Done():
		case <-time.After(patience - end.Unlinked()):
			if end.Unlinked() >= patience {
				end.Close(duplex.HangUp{})
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.named, name)
}

// forward joins end to a port on this host's loopback. The socket is the user's, for services and firewalls that ask.
func forward(user identity, port uint16, end *duplex.End) {
	var conn net.Conn
	if err := user.do(func() (err error) {
		for _, host := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
			conn, err = net.DialTimeout("tcp", netip.AddrPortFrom(host, port).String(), dialTime)
			if err == nil {
				return nil
			}
		}
		return fmt.Errorf("nothing answers at localhost:%d on the task's host", port)
	}); err != nil {
		end.Close(duplex.Failure(err))
		return
	}
	_ = end.Bridge(conn.(*net.TCPConn)) // the client sees what went wrong
}

// hangUpShells helps SIGTERM along, as an attempt is ended.
func (a *attempt) hangUpShells() {
	if c := a.streams.console; c != nil && c.input.slave != nil && a.result.ExitCode == nil {
		hangUpShell(a.pid)
	}
	a.streams.guests.each(func(g *guest) {
		if g.input.slave != nil {
			hangUpShell(g.pid)
		}
	})
}

// hasten limits the wait for the client that reads the output, since the attempt has been told to end.
func (s *streams) hasten() {
	if s.outlet != nil {
		s.outlet.hurried.Store(true)
	}
	s.hurried = true
	if s.hurry != nil {
		s.hurry()
	}
}

// settle lets the streams deliver their rest, once the attempt's processes are gone.
// It reports whether there is none to wait for; otherwise streams.settled says when.
//
// The console's client is waited for like the reader of a pipe, up to the time limit.
// One that is away is not, if it can have the rest from the log.
func (a *attempt) settle() bool {
	s := &a.streams
	s.mu.Lock()
	others := slices.Collect(maps.Values(s.named))
	s.mu.Unlock()
	deadline := a.began.Add(cmp.Or(a.limit, job.MaxDuration))
	var flush func()
	if s.outlet != nil {
		flush = s.outlet.drain(a.logged, deadline)
	}
	if flush == nil && s.console == nil && len(others) == 0 {
		return true
	}
	a.alarm.Stop()
	closeSoon := func(ends ...*duplex.End) {
		time.AfterFunc(lastWords, func() {
			for _, end := range ends {
				end.Close(errEnded)
			}
		})
	}
	closeSoon(others...)
	settled := make(chan struct{})
	if c := s.console; c != nil {
		a.output.pumps.interrupt()
		c.end.Unbind()
		a.output.pumps.stop()
		end, logged := c.end, a.logged()
		s.hurry = sync.OnceFunc(func() { closeSoon(end) })
		if s.hurried {
			s.hurry()
		}
		limit := time.AfterFunc(time.Until(deadline), s.hurry)
		flush = func() { end.Flush(logged); limit.Stop() }
	}
	s.settled = settled
	go func() {
		defer close(settled)
		if flush != nil {
			flush()
		}
		for _, end := range others {
			<-end.Done()
		}
	}()
	return false
}

func (s *streams) close() {
	if s.outlet != nil {
		s.outlet.end.Close(errEnded)
	}
	if c := s.console; c != nil {
		c.end.Close(errEnded)
		c.input.close()
	}
}
