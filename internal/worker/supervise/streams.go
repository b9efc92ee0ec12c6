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
	// streamWait is how long streams may delay the result of an attempt whose processes are gone.
	streamWait = 2 * time.Second
	// dialTime bounds the wait for a port whose backlog is full.
	dialTime = 10 * time.Second
)

var errEnded = duplex.HangUp{Cause: allotv1.HangUpCause_HANG_UP_CAUSE_ENDED, Message: "the task has ended"}

// streams are what clients have open to one attempt.
type streams struct {
	console *console     // nil unless the task is interactive
	piped   *pipedStream // nil unless it is piped
	execs   execSessions

	settled chan struct{} // set once the processes are gone, and closed once the streams have ended too
	hurry   func()        // limits the wait for the console's client; set together with settled
	hurried bool

	mu    sync.Mutex
	named map[string]*duplex.End // the exec sessions and the connections to ports
}

// connect serves a connection for a stream, from the process caller: the worker, or one of an allocation.
func (s *supervisor) connect(opening *wire.Opening, link duplex.Link, caller int) {
	a := s.attempt
	if a == nil || a.id != opening.GetStream().GetAttempt() || a.images.starting && opening.Stream.GetCommand() != nil {
		link.Close() // the attempt has ended or has not begun, and the server knows which
		return
	}
	end, err := a.open(opening, caller)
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
func (a *attempt) open(opening *wire.Opening, caller int) (*duplex.End, error) {
	s, wanted := &a.streams, opening.Stream
	if wanted.Command == nil && wanted.Port == 0 && !forBatch(wanted) {
		if s.piped != nil {
			return s.piped.open(wanted)
		}
		if s.console == nil {
			return nil, errors.New("the task was started without -i, so it has no stdin to attach to")
		}
		return s.console.open(wanted)
	}
	most := maxStreams
	if a.batch != nil {
		most = maxBatchStreams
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
	case len(s.named) >= most:
		return nil, fmt.Errorf("the task has %d commands and connections, which is the most", most)
	}
	end := duplex.New(0)
	if s.named == nil {
		s.named = map[string]*duplex.End{}
	}
	s.named[wanted.Stream] = end
	go s.expire(wanted.Stream, end, opening.Patience.AsDuration())
	switch {
	case forBatch(wanted):
		a.serveBatch(wanted, end, caller)
	case wanted.Command != nil:
		a.exec(wanted.Command, end)
	default:
		go forward(a.command.user, uint16(wanted.Port), end)
	}
	return end, nil
}

// expire closes a stream if its client stays away for too long, and forgets it once it is closed.
func (s *streams) expire(name string, end *duplex.End, limit time.Duration) {
	for end.Err() == nil {
		select {
		case <-end.Done():
		case <-time.After(limit - end.Unlinked()):
			if end.Unlinked() >= limit {
				end.Close(duplex.HangUp{})
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.named, name)
}

// forward connects end to a port on this host's loopback. The socket belongs to the task's user, since
// some services and firewalls check that.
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

// hangUpShells sends SIGHUP to the attempt's interactive shells, which ignore SIGTERM.
func (a *attempt) hangUpShells() {
	if c := a.streams.console; c != nil && c.input.slave != nil && a.result.ExitCode == nil {
		hangUpShell(a.pid)
	}
	a.streams.execs.each(func(session *execSession) {
		if session.input.slave != nil {
			hangUpShell(session.pid)
		}
	})
}

// hasten limits the wait for the client that reads the output, since the attempt has been told to end.
func (s *streams) hasten() {
	if s.piped != nil {
		s.piped.hurried.Store(true)
	}
	s.hurried = true
	if s.hurry != nil {
		s.hurry()
	}
}

// settle lets the streams deliver their remaining data, once the attempt's processes are gone. It
// reports true if there is nothing to wait for. Otherwise streams.settled is closed when they are done.
//
// The console's client is waited for like the reader of a pipe, up to the time limit. A client that is
// away is not waited for if it can read the rest from the log.
func (a *attempt) settle() bool {
	s := &a.streams
	s.mu.Lock()
	others := slices.Collect(maps.Values(s.named))
	s.mu.Unlock()
	deadline := a.began.Add(cmp.Or(a.limit, job.MaxDuration))
	var flush func()
	if s.piped != nil {
		flush = s.piped.drain(a.logged, deadline)
	}
	if flush == nil && s.console == nil && len(others) == 0 {
		return true
	}
	a.alarm.Stop()
	closeSoon := func(ends ...*duplex.End) {
		time.AfterFunc(streamWait, func() {
			for _, end := range ends {
				end.Close(errEnded)
			}
		})
	}
	closeSoon(others...)
	settled := make(chan struct{})
	if c := s.console; c != nil {
		a.output.pumps.stopInto(c.end)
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
	if s.piped != nil {
		s.piped.end.Close(errEnded)
	}
	if c := s.console; c != nil {
		c.end.Close(errEnded)
		c.input.close()
	}
}
