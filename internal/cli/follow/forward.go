package follow

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/cli/term"
	"github.com/allot/allot/internal/protocol/duplex"
)

// forwarder makes a task's port reachable on this machine's loopback.
type forwarder struct {
	api     *client.Client
	console *term.Console
	target  client.Ref
	ports   Ports

	mu          sync.Mutex
	lastFailure string        // the text of the last failure that was noted
	open        atomic.Int32  // how many connections and streams are open
	leaving     chan struct{} // closed once the user has stopped the command
}

// Ports are the local and the remote port of a forward.
type Ports struct {
	local, remote int
	exact         bool // the user chose the local port, so no other will do
}

// ParsePorts reads PORT or LOCAL:PORT.
func ParsePorts(text string) (Ports, error) {
	local, remote, exact := strings.Cut(strings.TrimSpace(text), ":")
	if !exact {
		remote = local
	}
	from, fromErr := strconv.ParseUint(local, 10, 16)
	to, toErr := strconv.ParseUint(remote, 10, 16)
	if fromErr != nil || toErr != nil || to == 0 {
		return Ports{}, fmt.Errorf("%q is not PORT or LOCAL:PORT, with numbers from 1 to 65535; only the task's own host can be reached", text)
	}
	return Ports{int(from), int(to), exact}, nil
}

// Forward makes a task's port reachable on this machine's loopback, until the task ends or a signal
// comes. It waits for the task to run, and calls announce with the local address once it listens.
func Forward(ctx context.Context, api *client.Client, target client.Ref, ports Ports, announce func(*net.TCPAddr) error) error {
	f := &forwarder{api: api, console: term.NewConsole(), target: target, ports: ports, leaving: make(chan struct{})}
	if err := f.api.CheckReach(ctx, f.target.Job); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	f.api.OnOutage = NoteOutages(f.console)
	signals, failed := exit.CatchSignals(), make(chan error, 1)
	watch := New(api, f.console, target.WatchRequest(), nil).Start(ctx)
	var serving atomic.Bool
	go func() {
		failed <- f.serve(ctx, watch, func(address *net.TCPAddr) error {
			serving.Store(true)
			return announce(address)
		})
	}()
	select {
	case err := <-failed:
		return err
	case sig := <-signals:
		close(f.leaving) // hang up, or the task would keep each connection open for this client's return
		f.awaitConnections()
		return exit.Signalled(sig)
	case err := <-watch.done:
		if err == nil && !serving.Load() {
			return fmt.Errorf("%s has ended", f.target)
		} else if err != nil {
			return err
		}
	}
	f.console.Note("%s has ended", f.target)
	f.awaitConnections()
	return nil
}

// awaitConnections waits briefly for the open connections to end, so that their last bytes arrive.
func (f *forwarder) awaitConnections() {
	for began := time.Now(); f.open.Load() > 0 && time.Since(began) < term.ShortWait; {
		time.Sleep(pollInterval / 10)
	}
}

func (f *forwarder) serve(ctx context.Context, watch *Follower, announce func(*net.TCPAddr) error) error {
	attempt, task, err := chooseAttempt(ctx, f.api, f.console, f.target)
	for errors.Is(err, errNotRunning) && ctx.Err() == nil {
		time.Sleep(pollInterval)
		if watch.job.Load().GetCounts().GetRunning() > 0 {
			attempt, task, err = chooseAttempt(ctx, f.api, f.console, f.target)
		}
	}
	if err != nil {
		return err
	}
	listener, err := f.listen(ctx, attempt.GetNode())
	if err != nil {
		return err
	}
	defer listener.Close()
	address := listener.Addr().(*net.TCPAddr)
	f.console.Note("forwarding %s to port %d of %s, on %s; Ctrl-C stops", address, f.ports.remote, f.target, attempt.GetNode())
	if err := announce(address); err != nil {
		return err
	}
	for {
		conn, err := listener.AcceptTCP()
		if err != nil {
			f.noteFailure(err)
			time.Sleep(time.Second) // it has probably run out of file descriptors, which passes
			continue
		}
		f.spawn(func() { f.noteFailure(f.carry(ctx, task, conn)) })
	}
}

func (f *forwarder) spawn(work func()) {
	f.open.Add(1)
	go func() {
		defer f.open.Add(-1)
		work()
	}()
}

// listen opens the local port. If the task runs on this machine, it avoids the task's own port: the
// task may have yet to bind it, and every connection would be forwarded back to this listener.
func (f *forwarder) listen(ctx context.Context, node string) (*net.TCPListener, error) {
	address := &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: f.ports.local}
	if f.ports.local == f.ports.remote {
		nodes, err := f.api.ListNodes(ctx, new(allotv1.ListNodesRequest))
		if err != nil {
			return nil, err
		}
		here := slices.ContainsFunc(nodes.Nodes, func(n *allotv1.Node) bool { return n.Name == node && isThisHost(n.Host) })
		if here && f.ports.exact {
			return nil, fmt.Errorf("the task runs on this machine, where port %d is its own: name another local port, or none", f.ports.remote)
		} else if here {
			address.Port = 0
		}
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil && !f.ports.exact {
		address.Port = 0
		return net.ListenTCP("tcp", address)
	}
	return listener, err
}

func isThisHost(host string) bool {
	name, _ := os.Hostname()
	addresses, _ := net.InterfaceAddrs()
	return host == name || host == "localhost" || slices.ContainsFunc(addresses, func(address net.Addr) bool {
		network, ok := address.(*net.IPNet)
		return ok && network.IP.Equal(net.ParseIP(host))
	})
}

// carry forwards one connection to whichever attempt of the task is running now.
func (f *forwarder) carry(ctx context.Context, task client.Ref, conn *net.TCPConn) error {
	attempt, _, err := chooseAttempt(ctx, f.api, f.console, task)
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	stream := client.NewStream(task.Job, &allotv1.Opening{Attempt: attempt.GetId(), Port: int32(f.ports.remote)})
	f.spawn(func() { f.api.Carry(ctx, stream) })
	go func() {
		select {
		case <-f.leaving:
			stream.Close(duplex.HangUp{})
		case <-stream.Done():
		}
	}()
	if err := stream.Bridge(conn); duplex.CauseOf(err) == allotv1.HangUpCause_HANG_UP_CAUSE_FAILED {
		return err
	}
	return nil
}

// noteFailure tells the user why a connection failed, unless the one before failed in the same way,
// since a browser tries again and again. A nil error stands for a connection that worked.
func (f *forwarder) noteFailure(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil {
		f.lastFailure = ""
	} else if text := client.ErrorText(err); text != f.lastFailure {
		f.lastFailure = text
		f.console.Note("a connection failed: %s", text)
	}
}
