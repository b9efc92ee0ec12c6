package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sync/errgroup"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/auth"
	"github.com/allot/allot/internal/protocol/wire"
)

const (
	standIns     = 2000
	standInGPUs  = 8
	scaleJobs    = 200
	scaleJobSize = 10_000 // so that over a million tasks still wait at the end
)

// BenchmarkLargeCluster has one real server, on SQLite, keep 2,000 stand-in workers
// busy, each on a TLS connection of its own, while `allot jobs` is run again and again.
// A task counts once its result is acknowledged, and so stored.
//
// Tasks that end at once are reported eight to a message. Those that last up to two
// seconds are reported singly, and could reach 16,000 a second at most.
func BenchmarkLargeCluster(b *testing.B) {
	defer debug.SetGCPercent(debug.SetGCPercent(400)) // the stand-ins share the server's cores
	b.Run("instant", func(b *testing.B) { benchmarkLargeCluster(b, 0) })
	b.Run("staggered", func(b *testing.B) { benchmarkLargeCluster(b, 2*time.Second) })
}

func benchmarkLargeCluster(b *testing.B, longestTask time.Duration) {
	s := newSandbox(b)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.check(err)
	s.check(listener.Close())
	server := s.startServer("--listen", listener.Addr().String()).Process.Pid
	token, err := auth.ParseToken(strings.TrimSpace(s.allot("token", "create", "--worker")))
	s.check(err)

	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	f := &fleet{longestTask: longestTask}
	api := client.New(client.Address{Hosts: []string{listener.Addr().String()}, Token: token})
	s.sideBySide(standIns, func(i int) error { return f.join(ctx, api.Worker(), fmt.Sprint("node", i)) })
	s.submitBacklog()
	s.await("every GPU to have been used twice", func() bool { return f.completed.Load() > 2*standIns*standInGPUs })

	var listings []time.Duration
	began, before, cpu, ownCPU := time.Now(), f.completed.Load(), s.cpuTime(server), s.cpuTime(os.Getpid())
	for b.Loop() {
		listings = append(listings, s.timed(s.command("jobs")))
		time.Sleep(100 * time.Millisecond)
	}
	elapsed, completed, cpu, ownCPU := time.Since(began), f.completed.Load(), s.cpuTime(server)-cpu, s.cpuTime(os.Getpid())-ownCPU

	waiting, succeeded := 0, 0
	for _, j := range query[[]shownJob](s, "jobs", "--all") {
		waiting, succeeded = waiting+j.Counts.Waiting, succeeded+j.Counts.Succeeded
	}
	if cause := f.dropped.Load(); cause != nil {
		b.Fatalf("a worker lost its session: %v", *cause)
	}
	if int64(succeeded) < completed {
		b.Fatalf("%d results were acknowledged, and only %d are stored", completed, succeeded)
	}
	slices.Sort(listings)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(completed-before)/elapsed.Seconds(), "tasks/s")
	b.ReportMetric(float64(cpu.Microseconds())/float64(completed-before), "server-cpu-µs/task")
	b.ReportMetric(float64(ownCPU.Microseconds())/float64(completed-before), "stand-in-cpu-µs/task")
	b.ReportMetric(float64(s.procBytes(server, "status", "VmHWM"))/1e6, "peak-rss-MB")
	b.ReportMetric(float64(waiting), "waiting-at-end")
	b.ReportMetric(listings[len(listings)/2].Seconds()*1e3, "jobs-median-ms")
	b.ReportMetric(listings[len(listings)-1].Seconds()*1e3, "jobs-worst-ms")
}

// submitBacklog submits jobs whose tasks each take a GPU, with a login shell's worth of variables.
func (s *sandbox) submitBacklog() {
	spec := &allotv1.JobSpec{Stages: []*allotv1.StageSpec{{
		Command: []string{"train", "--seed", "{index}"}, Tasks: scaleJobSize, Resources: &allotv1.Resources{Devices: map[string]string{"gpu": "1"}},
	}}}
	for i := range 30 {
		spec.Environ = append(spec.Environ, fmt.Sprintf("VARIABLE_%d=%s", i, strings.Repeat("x", 40)))
	}
	api := client.New(client.InHome(home.Home(s.path("home"))))
	defer api.Close()
	s.sideBySide(scaleJobs, func(int) error {
		_, err := api.SubmitJob(s.Context(), &allotv1.SubmitJobRequest{Spec: spec})
		return err
	})
}

func (s *sandbox) sideBySide(n int, do func(i int) error) {
	var group errgroup.Group
	group.SetLimit(50)
	for i := range n {
		group.Go(func() error { return do(i) })
	}
	s.check(group.Wait())
}

// fleet is workers that speak the real protocol, and run nothing.
type fleet struct {
	longestTask time.Duration
	completed   atomic.Int64
	dropped     atomic.Pointer[error] // why the first session ended
}

type standIn struct {
	*fleet
	stream  *connect.BidiStreamForClientSimple[wire.WorkerMessage, wire.ServerMessage]
	lease   time.Duration
	sending sync.Mutex
}

func (f *fleet) join(ctx context.Context, service wire.WorkerServiceClient, name string) error {
	stream, err := service.Session(ctx)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = stream.CloseRequest() })
	w := &standIn{fleet: f, stream: stream}
	w.send(&wire.WorkerMessage{Hello: &wire.Hello{Protocol: wire.Protocol, Node: name}})
	reply, err := stream.Receive()
	if err != nil {
		return err
	}
	w.lease = reply.GetWelcome().GetLease().AsDuration()
	join := &wire.Join{Host: name, Incarnation: name, Cpus: int64(resource.Whole(64)), MemoryMib: 512 << 10}
	for i := range standInGPUs {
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
func (w *standIn) send(m *wire.WorkerMessage) {
	w.sending.Lock()
	defer w.sending.Unlock()
	_ = w.stream.Send(m)
}

func (w *standIn) renew(ctx context.Context) {
	for renewal := int64(1); ; renewal++ {
		select {
		case <-time.After(w.lease / 8):
			w.send(&wire.WorkerMessage{Renewal: renewal})
		case <-ctx.Done():
			return
		}
	}
}

func (w *standIn) serve() {
	for {
		m, err := w.stream.Receive()
		if err != nil {
			w.dropped.CompareAndSwap(nil, &err)
			return
		}
		w.completed.Add(int64(len(m.Acknowledged)))
		var instant []*wire.Result
		for _, order := range m.Orders {
			result := &wire.Result{Attempt: order.Attempt, Ending: wire.Ending_ENDING_EXITED, ExitCode: new(int32(0))}
			if w.longestTask == 0 {
				instant = append(instant, result)
			} else {
				time.AfterFunc(rand.N(w.longestTask), func() { w.send(&wire.WorkerMessage{Results: []*wire.Result{result}}) })
			}
		}
		if len(instant) > 0 {
			w.send(&wire.WorkerMessage{Results: instant})
		}
	}
}
