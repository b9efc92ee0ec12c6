package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/base/unixsock"
	"github.com/allot/allot/internal/base/unixuser"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/device"
	"github.com/allot/allot/internal/worker/supervise"
)

const deadline = time.Minute

func TestMain(m *testing.M) {
	retireAfter = 200 * time.Millisecond
	switch append(os.Args, "")[1] {
	case supervise.Command:
		os.Exit(supervise.Main())
	case "worker":
		cfg, err := config(context.Background(), os.Args[2])
		cfg.Ephemeral = os.Args[3] == "true"
		if err == nil {
			err = Run(context.Background(), cfg)
		}
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// config describes the worker "node", with one GPU, of the cluster in dir.
func config(ctx context.Context, dir string) (Config, error) {
	inventory, err := device.Discover(ctx, device.Options{Declare: []string{"gpu=1"}, Conf: []string{"spark.resources.dir=" + filepath.Join(dir, "claims")}})
	transport := &http.Transport{Protocols: h2c(), DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return unixsock.Dial(ctx, filepath.Join(dir, "server.sock"))
	}}
	return Config{
		StateDir:  filepath.Join(dir, "workers"),
		Name:      "node",
		Inventory: inventory,
		Client:    wire.NewWorkerServiceClient(&http.Client{Transport: transport}, "http://server"),
	}, err
}

func h2c() *http.Protocols {
	protocols := new(http.Protocols)
	protocols.SetUnencryptedHTTP2(true)
	return protocols
}

func await[T any](t *testing.T, what string, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(deadline):
		t.Fatalf("never happened: %s", what)
		panic("unreachable")
	}
}

// cluster is a server that does as the test says, and the folder of its workers.
type cluster struct {
	*testing.T
	wire.UnimplementedWorkerServiceHandler
	dir    string
	joins  chan *peer
	server *http.Server
	mute   atomic.Bool // it echoes no renewal

	mu      sync.Mutex
	store   string
	lease   time.Duration
	refusal map[string]connect.Code // by node
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{T: t, dir: t.TempDir(), joins: make(chan *peer), store: "first", lease: time.Hour, refusal: map[string]connect.Code{}}
	c.listen()
	t.Cleanup(func() {
		c.server.Close()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), deadline)
		defer cancel()
		ids, err := c.folder().List()
		for _, id := range ids {
			err = errors.Join(err, c.folder().Sweep(ctx, id, func(error) {}))
		}
		expect.OK(t, err)
	})
	return c
}

func (c *cluster) folder() supervise.Folder {
	return supervise.Folder(filepath.Join(c.dir, "workers", "node"))
}

func (c *cluster) listen() {
	listener, err := unixsock.Listen(filepath.Join(c.dir, "server.sock"))
	expect.OK(c.T, err)
	_, handler := wire.NewWorkerServiceHandler(c)
	c.server = &http.Server{Handler: handler, Protocols: h2c()}
	go c.server.Serve(listener) //nolint:errcheck // it ends with Close
}

func (c *cluster) set(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

// peer is one session, as the server sees it.
type peer struct {
	*cluster
	*wire.Join
	node     string
	messages chan *wire.WorkerMessage
	mail     chan *wire.ServerMessage
	end      chan connect.Code

	output  map[int64][]byte
	ports   map[int64]int32
	results map[int64]*wire.Result
}

func (c *cluster) Session(ctx context.Context, stream *connect.BidiStream[wire.WorkerMessage, wire.ServerMessage]) error {
	m, err := stream.Receive()
	if err != nil {
		return err
	}
	p := &peer{
		cluster: c, node: m.Hello.Node,
		messages: make(chan *wire.WorkerMessage), mail: make(chan *wire.ServerMessage, 100), end: make(chan connect.Code, 1),
		output: map[int64][]byte{}, ports: map[int64]int32{}, results: map[int64]*wire.Result{},
	}
	c.mu.Lock()
	welcome, code := &wire.Welcome{Store: c.store, Lease: durationpb.New(c.lease), LogLimit: 4 << 20}, c.refusal[p.node]
	c.mu.Unlock()
	if code != 0 {
		return connect.NewError(code, errors.New("not today"))
	}
	if err := stream.Send(&wire.ServerMessage{Welcome: welcome}); err != nil {
		return err
	}
	m, err = stream.Receive()
	if err != nil {
		return err
	}
	p.Join = m.Join
	if err := stream.Send(&wire.ServerMessage{Joined: true}); err != nil {
		return err
	}
	go func() {
		for m, err := stream.Receive(); err == nil; m, err = stream.Receive() {
			if m.Renewal != 0 && !c.mute.Load() {
				p.mail <- &wire.ServerMessage{Renewed: m.Renewal}
			}
			select {
			case p.messages <- m:
			case <-ctx.Done():
			}
		}
	}()
	for joins := c.joins; ; {
		select {
		case joins <- p:
			joins = nil
		case m := <-p.mail:
			if err := stream.Send(m); err != nil {
				return err
			}
		case code := <-p.end:
			return connect.NewError(code, errors.New("enough"))
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (c *cluster) joined() *peer {
	c.Helper()
	return await(c.T, "a worker joins", c.joins)
}

// start runs a worker in this process. stop ends it, and returns what Run did.
func (c *cluster) start(adjust ...func(*Config)) (done <-chan error, stop func()) {
	cfg, err := config(c.Context(), c.dir)
	expect.OK(c.T, err)
	cfg.Log = slog.New(slog.NewTextHandler(c.Output(), nil))
	for _, adjust := range adjust {
		adjust(&cfg)
	}
	ctx, cancel := context.WithCancel(c.Context())
	result := make(chan error, 1)
	var running sync.WaitGroup
	running.Go(func() { result <- Run(ctx, cfg) })
	c.Cleanup(running.Wait)
	return result, func() {
		c.Helper()
		cancel()
		expect.OK(c.T, await(c.T, "the worker ends", result))
	}
}

// spawn runs a worker in a process of its own, and returns its kill -9.
func (c *cluster) spawn(ephemeral bool) (kill func()) {
	cmd := exec.Command("/proc/self/exe", "worker", c.dir, strconv.FormatBool(ephemeral))
	cmd.Stderr = c.Output()
	expect.OK(c.T, cmd.Start())
	kill = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	c.Cleanup(kill)
	return kill
}

// gpuIsFree reports whether another worker could claim the GPU.
func (c *cluster) gpuIsFree() bool {
	cfg, err := config(c.Context(), c.dir)
	expect.OK(c.T, err)
	claims, err := cfg.Inventory.Claim(device.ClaimOptions{Holder: "other"})
	return err == nil && claims.Release() == nil
}

func (c *cluster) touch(name string) {
	expect.OK(c.T, os.WriteFile(filepath.Join(c.dir, name), nil, 0o600))
}

func (c *cluster) read(name string) string {
	data, _ := os.ReadFile(filepath.Join(c.dir, name))
	return string(data)
}

func (c *cluster) order(id int64, script string) *wire.Order {
	self, err := unixuser.Self()
	expect.OK(c.T, err)
	return &wire.Order{Attempt: id, Launch: &wire.Launch{
		User: self.Name, Args: []string{"sh", "-c", script}, Dir: c.dir, Devices: []*wire.Device{{Name: "gpu", Address: "0"}},
	}}
}

func (p *peer) send(orders ...*wire.Order) { p.mail <- &wire.ServerMessage{Orders: orders} }
func (p *peer) acknowledge(ids ...int64)   { p.mail <- &wire.ServerMessage{Acknowledged: ids} }

// hear takes in messages until holds.
func (p *peer) hear(what string, holds func() bool) {
	p.Helper()
	for !holds() {
		m := await(p.T, what, p.messages)
		for _, port := range m.Ports {
			p.ports[port.Attempt] = port.Port
		}
		for _, out := range m.Output {
			if p.results[out.Attempt] != nil {
				p.Errorf("attempt %d has output after its result", out.Attempt)
			}
			if len(p.output[out.Attempt]) < 8<<20 {
				p.output[out.Attempt] = append(p.output[out.Attempt], out.Data...)
			}
		}
		for _, result := range m.Results {
			p.results[result.Attempt] = result
		}
	}
}

func (p *peer) wantResult(id int64, ending wire.Ending, output string) {
	p.Helper()
	p.hear("a result", func() bool { return p.results[id] != nil })
	if got := p.results[id]; got.Ending != ending || !strings.HasSuffix(string(p.output[id]), output) {
		p.Errorf("got %v and the output %.200q; want %v and %.200q", got, p.output[id], ending, output)
	}
}

// pids waits for an attempt to print so many, each on a line.
func (p *peer) pids(id int64, n int) (pids []int) {
	p.Helper()
	p.hear("live output", func() bool { return strings.Count(string(p.output[id]), "\n") >= n })
	for _, field := range strings.Fields(string(p.output[id]))[:n] {
		pid, err := strconv.Atoi(field)
		expect.OK(p.T, err)
		pids = append(pids, pid)
	}
	return pids
}

func alive(pids ...int) bool {
	for _, pid := range pids {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		if !strings.Contains(cmp.Or(string(status), "(zombie)"), "(zombie)") {
			return true
		}
	}
	return false
}
