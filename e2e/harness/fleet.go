package harness

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sync/errgroup"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker"
	"github.com/allot/allot/internal/worker/supervise"
)

const (
	// FleetSize is how many stand-in workers make a large cluster.
	FleetSize = 2000
	// StandInGPUs is how many GPUs each stand-in worker offers.
	StandInGPUs = 8
)

// Fleet is workers that speak the real protocol, and run nothing. Like real ones they keep a lease, and
// dial again at the same pace when a session ends, with the attempts and results that they still have.
type Fleet struct {
	LongestTask time.Duration
	Report      func(attempt int64) *wire.Numbers // if set, what each attempt reports as it ends
	Outdated    bool                              // they claim the protocol before this one, which an older server knows

	Started   atomic.Int64 // attempts
	Completed atomic.Int64 // results that were acknowledged
	Stopped   atomic.Int64 // orders to stop an attempt that has not ended
	Connected atomic.Int64 // workers whose session has joined, and not yet ended
	Rejoined  atomic.Int64 // joins after a worker's first
	Lapsed    atomic.Int64 // leases that ended before they were renewed

	Dropped atomic.Pointer[error] // why the first session ended
}

type workerStream = connect.BidiStreamForClientSimple[wire.WorkerMessage, wire.ServerMessage]

type standInWorker struct {
	*Fleet
	service wire.WorkerServiceClient
	name    string
	redial  worker.Redial

	mu       sync.Mutex
	attempts map[int64]*wire.Result // those not yet acknowledged; nil for one that runs
	lease    *worker.Lease          // of the last session that joined

	sending sync.Mutex
	stream  *workerStream // likewise
}

// Join adds a stand-in worker, which serves until ctx is done. It fails if the first session cannot join.
func (f *Fleet) Join(ctx context.Context, service wire.WorkerServiceClient, name string) error {
	w := &standInWorker{Fleet: f, service: service, name: name, attempts: map[int64]*wire.Result{}}
	joined := make(chan error, 1)
	go w.run(ctx, joined)
	return <-joined
}

// run opens one session after another, and says on first whether the first one joined.
func (w *standInWorker) run(ctx context.Context, first chan<- error) {
	began := time.Now()
	err := w.session(ctx, func() { first <- nil })
	if w.lease == nil {
		first <- err
		return
	}
	w.Dropped.CompareAndSwap(nil, new(err))
	for pace.Sleep(ctx, w.redial.Pause(time.Since(began), err)) {
		began = time.Now()
		err = w.session(ctx, func() { w.Rejoined.Add(1) })
	}
}

// session joins, calls joined, and serves. It returns why that ended.
func (w *standInWorker) session(ctx context.Context, joined func()) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	slow := time.AfterFunc(worker.HandshakeWait, cancel)
	defer slow.Stop()
	calling, call := connect.NewClientContext(ctx)
	call.RequestHeader().Set("Expect", "100-continue")
	stream, err := w.service.Session(calling)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _, _ = stream.CloseRequest(), stream.CloseResponse() })
	if err := w.handshake(stream); err != nil {
		return err
	}
	slow.Stop()
	w.redial.Joined(w.lease)
	w.Connected.Add(1)
	defer w.Connected.Add(-1)
	joined()
	go w.renew(ctx, cancel, w.lease)
	for {
		m, err := stream.Receive()
		if err != nil {
			return err
		}
		w.finish(w.hear(m)...)
	}
}

// handshake joins, and repeats the results that have not been acknowledged.
func (w *standInWorker) handshake(stream *workerStream) error {
	hello := &wire.Hello{Protocol: wire.Protocol, Node: w.name}
	if w.Outdated {
		hello.Protocol--
	}
	_ = stream.Send(&wire.WorkerMessage{Hello: hello}) // Receive knows the cause of an error
	reply, err := stream.Receive()
	if err != nil {
		return err
	}
	length, sent := reply.GetWelcome().GetLease().AsDuration(), supervise.Uptime()
	_ = stream.Send(&wire.WorkerMessage{Join: w.offer()})
	reply, err = stream.Receive()
	if err != nil {
		return err
	} else if !reply.Joined {
		return errors.New("the server did not confirm the join")
	}
	w.sending.Lock()
	w.stream = stream
	w.sending.Unlock()

	w.mu.Lock()
	if w.lease != nil && w.lease.End() < supervise.Uptime() {
		w.Lapsed.Add(1)
	}
	w.lease = worker.NewLease(length, sent, supervise.Uptime())
	ended := slices.DeleteFunc(slices.Collect(maps.Values(w.attempts)), func(result *wire.Result) bool { return result == nil })
	w.mu.Unlock()
	w.report(ended)
	return nil
}

func (w *standInWorker) offer() *wire.Join {
	join := &wire.Join{Host: w.name, Incarnation: w.name, Cpus: int64(resource.Whole(64)), MemoryMib: 512 << 10}
	for i := range StandInGPUs {
		join.Devices = append(join.Devices, &wire.Device{Name: string(resource.GPU), Address: strconv.Itoa(i)})
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	join.Attempts = slices.Collect(maps.Keys(w.attempts))
	return join
}

// renew keeps a session's lease, and gives the session up if the server has been quiet for too long.
func (w *standInWorker) renew(ctx context.Context, giveUp func(), lease *worker.Lease) {
	defer giveUp()
	for pace.Sleep(ctx, lease.Interval()) {
		w.mu.Lock()
		quiet, renewal := lease.Quiet(supervise.Uptime()), lease.Renew(supervise.Uptime())
		w.mu.Unlock()
		if quiet {
			return
		}
		w.send(&wire.WorkerMessage{Renewal: renewal})
	}
}

// hear acts on a message, and returns the attempts that end at once.
func (w *standInWorker) hear(m *wire.ServerMessage) (instant []int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if m.Renewed != 0 {
		w.lease.Confirm(m.Renewed, supervise.Uptime())
	}
	for _, order := range m.Orders {
		switch result, known := w.attempts[order.Attempt]; {
		case result != nil: // it has ended, and a server that crashed may have stored that without saying so
		case order.Launch == nil:
			w.Stopped.Add(1)
			instant = append(instant, order.Attempt)
		case !known:
			w.Started.Add(1)
			w.attempts[order.Attempt] = nil
			if id := order.Attempt; w.LongestTask == 0 {
				instant = append(instant, id)
			} else {
				time.AfterFunc(rand.N(w.LongestTask), func() { w.finish(id) })
			}
		}
	}
	for _, id := range m.Acknowledged {
		if _, known := w.attempts[id]; known {
			w.Completed.Add(1)
			delete(w.attempts, id)
		}
	}
	return instant
}

// finish ends attempts, and reports them in one message.
func (w *standInWorker) finish(attempts ...int64) {
	var results []*wire.Result
	w.mu.Lock()
	for _, id := range attempts {
		w.attempts[id] = &wire.Result{Attempt: id, Ending: wire.Ending_ENDING_EXITED, ExitCode: new(int32(0))}
		results = append(results, w.attempts[id])
	}
	w.mu.Unlock()
	w.report(results)
}

func (w *standInWorker) report(results []*wire.Result) {
	if len(results) == 0 {
		return
	}
	m := &wire.WorkerMessage{Results: results}
	if w.Report != nil {
		for _, result := range results {
			m.Numbers = append(m.Numbers, w.Report(result.Attempt))
		}
	}
	w.send(m)
}

// send leaves errors to Receive, which knows their cause. What is lost is said again in the next session.
func (w *standInWorker) send(m *wire.WorkerMessage) {
	w.sending.Lock()
	defer w.sending.Unlock()
	_ = w.stream.Send(m)
}

// InParallel calls do n times, several at once, and fails the test on an error.
func (s *Sandbox) InParallel(n int, do func(i int) error) {
	var group errgroup.Group
	group.SetLimit(50)
	for i := range n {
		group.Go(func() error { return do(i) })
	}
	s.Check(group.Wait())
}
