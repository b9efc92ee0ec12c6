package harness

import (
	"context"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/files/home"
)

// StartServer returns once a server in the foreground answers.
func (s *Sandbox) StartServer(flags ...string) *Process {
	s.Helper()
	server := s.Start(append([]string{"server"}, flags...)...)
	if !Await(func() bool { return s.Command("nodes").Run() == nil }) {
		s.Fatalf("never answered: %s", server)
	}
	return server
}

// StartWorker returns once the worker's node is ready.
func (s *Sandbox) StartWorker(name string, flags ...string) *Process {
	s.Helper()
	worker := s.Start(append([]string{"worker", "--node-name", name}, flags...)...)
	if !Await(func() bool { return s.Node(name).State == "ready" }) {
		s.Fatalf("never joined: %s", worker)
	}
	return worker
}

// AwaitReady waits until a node is ready.
func (s *Sandbox) AwaitReady(node string) {
	s.Helper()
	s.Await("node "+node+" to be ready", func() bool { return s.Node(node).State == "ready" })
}

// CrashWorker returns once the server has noticed.
func (s *Sandbox) CrashWorker(name string, worker *Process) {
	s.Helper()
	worker.Crash()
	s.Await("the server to miss "+name, func() bool { return s.Node(name).State != "ready" })
}

// ShortLease writes a server file, and returns the flag for it.
func (s *Sandbox) ShortLease() string {
	s.Write("server.yaml", "lease: 5s\n")
	return "--config=server.yaml"
}

// Cluster is a server and a worker that a test can kill and start again.
type Cluster struct {
	*Sandbox
	Server, Worker *Process
}

// StartWhatIsDown starts the server, and the worker of node n, unless they are running.
func (c *Cluster) StartWhatIsDown() {
	if c.Server == nil {
		c.Server = c.StartServer()
	}
	if c.Worker == nil {
		c.Worker = c.StartWorker("n", "--declare", "gpu=2", "--declare", "cpus=8")
	}
}

// KillServer crashes the server.
func (c *Cluster) KillServer() { c.Server.Crash(); c.Server = nil }

// KillWorker crashes the worker, and returns once the server has noticed.
func (c *Cluster) KillWorker() { c.CrashWorker("n", c.Worker); c.Worker = nil }

// KillBoth crashes the worker and the server.
func (c *Cluster) KillBoth() { c.Worker.Crash(); c.Worker = nil; c.KillServer() }

// SubmitOnce submits a job to the server in a home and, unlike allot, does not try again.
func SubmitOnce(ctx context.Context, dir string) (*allotv1.SubmitJobResponse, error) {
	api := client.New(client.InHome(home.Home(dir)))
	defer api.Close()
	return api.SubmitJob(ctx, &allotv1.SubmitJobRequest{Spec: &allotv1.JobSpec{Stages: []*allotv1.StageSpec{{Command: []string{"true"}}}}})
}
