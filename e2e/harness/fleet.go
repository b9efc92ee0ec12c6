package harness

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sync/errgroup"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/wire"
)

const (
	// FleetSize is how many stand-in workers make a large cluster.
	FleetSize = 2000
	// StandInGPUs is how many GPUs each stand-in worker offers.
	StandInGPUs = 8
)

// Fleet is workers that speak the real protocol, and run nothing.
type Fleet struct {
	LongestTask time.Duration
	Report      func(attempt int64) *wire.Numbers // if set, what each attempt reports as it ends
	Completed   atomic.Int64
	Dropped     atomic.Pointer[error] // why the first session ended
}

type standInWorker struct {
	*Fleet
	stream  *connect.BidiStreamForClientSimple[wire.WorkerMessage, wire.ServerMessage]
	lease   time.Duration
	sending sync.Mutex
}

// Join adds a stand-in worker, which serves until ctx is done.
func (f *Fleet) Join(ctx context.Context, service wire.WorkerServiceClient, name string) error {
	stream, err := service.Session(ctx)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = stream.CloseRequest() })
	w := &standInWorker{Fleet: f, stream: stream}
	w.send(&wire.WorkerMessage{Hello: &wire.Hello{Protocol: wire.Protocol, Node: name}})
	reply, err := stream.Receive()
	if err != nil {
		return err
	}
	w.lease = reply.GetWelcome().GetLease().AsDuration()
	join := &wire.Join{Host: name, Incarnation: name, Cpus: int64(resource.Whole(64)), MemoryMib: 512 << 10}
	for i := range StandInGPUs {
		join.Devices = append(join.Devices, &wire.Device{Name: string(resource.GPU), Address: strconv.Itoa(i)})
	}
	w.send(&wire.WorkerMessage{Join: join})
	_, err = stream.Receive()
	if err != nil {
		return err
	}
	go w.renew(ctx)
	go w.serve()
	return nil
}

// send leaves errors to Receive, which knows their cause.
func (w *standInWorker) send(m *wire.WorkerMessage) {
	w.sending.Lock()
	defer w.sending.Unlock()
	_ = w.stream.Send(m)
}

func (w *standInWorker) renew(ctx context.Context) {
	for renewal := int64(1); ; renewal++ {
		select {
		case <-time.After(w.lease / 8):
			w.send(&wire.WorkerMessage{Renewal: renewal})
		case <-ctx.Done():
			return
		}
	}
}

func (w *standInWorker) serve() {
	for {
		m, err := w.stream.Receive()
		if err != nil {
			w.Dropped.CompareAndSwap(nil, &err)
			return
		}
		w.Completed.Add(int64(len(m.Acknowledged)))
		var instant []*wire.Result
		for _, order := range m.Orders {
			result := &wire.Result{Attempt: order.Attempt, Ending: wire.Ending_ENDING_EXITED, ExitCode: new(int32(0))}
			if w.LongestTask == 0 {
				instant = append(instant, result)
			} else {
				time.AfterFunc(rand.N(w.LongestTask), func() { w.finish(result) })
			}
		}
		if len(instant) > 0 {
			w.finish(instant...)
		}
	}
}

func (w *standInWorker) finish(results ...*wire.Result) {
	m := &wire.WorkerMessage{Results: results}
	if w.Report != nil {
		for _, result := range results {
			m.Numbers = append(m.Numbers, w.Report(result.Attempt))
		}
	}
	w.send(m)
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
