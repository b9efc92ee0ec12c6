package server

import (
	"context"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/base/unixsock"
	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/wire"
)

const baseURL = "http://allot"

func refused(t *testing.T, err error, code connect.Code, text string) {
	t.Helper()
	if err == nil || connect.CodeOf(err) != code || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %s with %q", err, code, text)
	}
}

// fixture is a server on a real socket, and a client of it.
type fixture struct {
	allotv1.AllotServiceClient

	t       *testing.T
	ctx     context.Context
	options Options
	http    *http.Client
	server  *Server
	cancel  func()
	wait    func() error // for Serve to return
}

func newFixture(t *testing.T, adjust ...func(*Options)) *fixture {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	f := &fixture{t: t, ctx: ctx, options: Options{Home: home.Home(t.TempDir()), Settings: config.DefaultServer()}}
	for _, change := range adjust {
		change(&f.options)
	}
	f.start()
	return f
}

func httpClient(socket string, http2 bool) *http.Client {
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(http2)
	protocols.SetHTTP1(!http2)
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return unixsock.Dial(ctx, socket) }
	return &http.Client{Transport: &http.Transport{Protocols: &protocols, DialContext: dial}}
}

func (f *fixture) start() {
	ctx, cancel := context.WithCancel(f.ctx)
	server := expect.Value(Open(ctx, f.options))
	served := make(chan error, 1)
	go func() { served <- server.Serve(ctx) }()
	wait := sync.OnceValue(func() error { return <-served })
	f.t.Cleanup(func() { _ = wait() })
	f.server, f.cancel, f.wait = server, cancel, wait
	f.http = httpClient(f.options.Home.Socket(), true)
	f.AllotServiceClient = allotv1.NewAllotServiceClient(f.http, baseURL)
}

func (f *fixture) restart() {
	f.t.Helper()
	f.cancel()
	expect.OK(f.t, f.wait())
	f.start()
}

// specOf reads a JobSpec from JSON.
func specOf(text string) *allotv1.JobSpec {
	spec := new(allotv1.JobSpec)
	return expect.Value(spec, protojson.Unmarshal([]byte(text), spec))
}

// tasks returns a job of n tasks, each of one CPU.
func tasks(n int64) *allotv1.JobSpec {
	return &allotv1.JobSpec{Stages: []*allotv1.StageSpec{{Command: []string{"run", "{index}"}, Tasks: n}}}
}

func (f *fixture) submit(spec *allotv1.JobSpec) int64 {
	f.t.Helper()
	response, err := f.SubmitJob(f.ctx, &allotv1.SubmitJobRequest{Spec: spec})
	expect.OK(f.t, err)
	return response.Job
}

func (f *fixture) job(id int64) *allotv1.Job {
	return expect.Value(f.GetJob(f.ctx, &allotv1.GetJobRequest{Job: id})).Job
}

func (f *fixture) attempts(id int64) []*allotv1.Attempt {
	return expect.Value(f.ListAttempts(f.ctx, &allotv1.ListAttemptsRequest{Job: id})).Attempts
}

func (f *fixture) eventually(what string, holds func() bool) {
	f.t.Helper()
	for !holds() {
		select {
		case <-f.ctx.Done():
			f.t.Fatalf("never: %s", what)
		case <-time.After(2 * time.Millisecond):
		}
	}
}

func (f *fixture) nodeState() string {
	return expect.Value(f.ListNodes(f.ctx, &allotv1.ListNodesRequest{})).Nodes[0].State
}

// worker is the worker's side of a session, which a test drives step by step.
type worker struct {
	t       *testing.T
	stream  *connect.BidiStreamForClientSimple[wire.WorkerMessage, wire.ServerMessage]
	hangUp  func()
	welcome *wire.Welcome

	orders       []*wire.Order
	answers      []*wire.BarrierAnswer
	acknowledged map[int64]bool
}

func offer(cpus int, incarnation string, attempts ...int64) *wire.Join {
	return &wire.Join{Host: "host", Cpus: int64(resource.Whole(cpus)), Incarnation: incarnation, Attempts: attempts}
}

func (f *fixture) tryJoin(hello *wire.Hello, join *wire.Join) (*worker, error) {
	ctx, cancel := context.WithCancel(f.ctx)
	w := &worker{t: f.t, stream: expect.Value(wire.NewWorkerServiceClient(f.http, baseURL).Session(ctx)), acknowledged: map[int64]bool{}}
	w.hangUp = func() {
		cancel()
		_ = w.stream.CloseRequest()
		_ = w.stream.CloseResponse()
	}
	f.t.Cleanup(w.hangUp)
	w.send(&wire.WorkerMessage{Hello: hello})
	message, err := w.stream.Receive()
	if err != nil {
		return nil, err
	}
	w.welcome = message.Welcome
	w.send(&wire.WorkerMessage{Join: join})
	message, err = w.stream.Receive()
	if err == nil {
		expect.Equal(f.t, "the answer to join", message, &wire.ServerMessage{Joined: true})
	}
	return w, err
}

func (f *fixture) join(node string, join *wire.Join) *worker {
	f.t.Helper()
	w, err := f.tryJoin(&wire.Hello{Protocol: wire.Protocol, Node: node}, join)
	expect.OK(f.t, err)
	return w
}

// send leaves errors to the next receive, which knows their cause.
func (w *worker) send(message *wire.WorkerMessage) { _ = w.stream.Send(message) }

func (w *worker) receive() error {
	message, err := w.stream.Receive()
	w.orders = append(w.orders, message.GetOrders()...)
	w.answers = append(w.answers, message.GetAnswers()...)
	for _, id := range message.GetAcknowledged() {
		w.acknowledged[id] = true
	}
	return err
}

// end waits for the server to end the session.
func (w *worker) end() (err error) {
	for err == nil {
		err = w.receive()
	}
	return err
}

func (w *worker) order() *wire.Order {
	w.t.Helper()
	for len(w.orders) == 0 {
		expect.OK(w.t, w.receive())
	}
	order := w.orders[0]
	w.orders = w.orders[1:]
	return order
}

func (w *worker) print(attempt, offset int64, text string) {
	w.send(&wire.WorkerMessage{Output: []*wire.Output{{Attempt: attempt, Offset: offset, Data: []byte(text)}}})
}

func exited(attempt int64, code int32) *wire.Result {
	return &wire.Result{Attempt: attempt, Ending: wire.Ending_ENDING_EXITED, ExitCode: &code}
}

func stopped(attempt int64) *wire.Result {
	return &wire.Result{Attempt: attempt, Ending: wire.Ending_ENDING_STOPPED, ExitCode: new(int32(137))}
}

// report waits until the results are acknowledged.
func (w *worker) report(results ...*wire.Result) {
	w.t.Helper()
	w.send(&wire.WorkerMessage{Results: results})
	for _, result := range results {
		for !w.acknowledged[result.Attempt] {
			expect.OK(w.t, w.receive())
		}
		delete(w.acknowledged, result.Attempt)
	}
}

// settle waits until the server has handled all that was sent before.
func (w *worker) settle() {
	w.t.Helper()
	w.report(exited(1<<40, 0))
}

// procedures returns every method of the API and of the workers' protocol, by its path.
func procedures() map[string]protoreflect.MethodDescriptor {
	all := map[string]protoreflect.MethodDescriptor{}
	for file := range protoregistry.GlobalFiles.RangeFiles {
		for i := range file.Services().Len() {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				method := service.Methods().Get(j)
				all["/"+string(service.FullName())+"/"+string(method.Name())] = method
			}
		}
	}
	return all
}
