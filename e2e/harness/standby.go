package harness

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os/user"
	"slices"
	"strings"
)

// ServerGroup is servers on one store, each with a home and an address of its own.
// Its sandbox's commands reach them over TLS, as an administrator.
type ServerGroup struct {
	*Sandbox
	Addresses   []string
	Servers     []*Process
	Store       string
	workerToken string
}

// PrivateAddress returns a free port on a loopback address that is chosen at random, so that no other
// test takes the port while its server is down.
func (s *Sandbox) PrivateAddress() string {
	s.Helper()
	listener, err := net.Listen("tcp", fmt.Sprintf("127.%d.%d.%d:0", 1+rand.IntN(250), rand.IntN(250), 1+rand.IntN(250)))
	s.Check(err)
	s.Check(listener.Close())
	return listener.Addr().String()
}

// NewServerGroup takes the servers' file, and the URL of a store or else nothing.
func NewServerGroup(s *Sandbox, servers int, store, file string) *ServerGroup {
	g := &ServerGroup{Sandbox: s, Servers: make([]*Process, servers), Store: store}
	g.Write("server.yaml", file)
	for i := range servers {
		g.Addresses = append(g.Addresses, s.PrivateAddress())
		g.StartServer(i)
		g.Servers[i].Says("serving")
	}
	token := func(args ...string) string {
		return strings.TrimSpace(g.On(0, append([]string{"token", "create"}, args...)...).Exits(0).Stdout())
	}
	g.workerToken = token("--worker")
	me, err := user.Current()
	g.Check(err)
	g.Env = append(g.Env, "ALLOT_TOKEN="+token("--user", me.Username, "--admin"), "ALLOT_SERVER="+strings.Join(g.Addresses, ","))
	g.Cleanup(func() {
		for i, server := range g.Servers {
			if g.Failed() {
				g.Logf("server %d: %s", i, server)
			}
		}
	})
	return g
}

// On starts allot in a server's home, where it talks to that server alone.
func (g *ServerGroup) On(server int, args ...string) *Process {
	return g.WithEnv("ALLOT_HOME="+g.Path(fmt.Sprint("server-", server)), "ALLOT_SERVER=", "ALLOT_TOKEN=", "ALLOT_STORE="+g.Store).Start(args...)
}

// StartServer starts one of the servers, and does not wait for it.
func (g *ServerGroup) StartServer(i int) {
	g.Servers[i] = g.On(i, "server", "--config", "server.yaml", "--listen", g.Addresses[i])
}

// StartWorker starts a worker that knows all the servers' addresses, and does not wait for it.
func (g *ServerGroup) StartWorker(name, gpus string) *Process {
	return g.WithEnv("ALLOT_TOKEN="+g.workerToken).Start("worker", "--node-name", name, "--declare", "gpu="+gpus, "--declare", "cpus=8")
}

// Leader returns the server that has most lately said that it leads, and is alive.
func (g *ServerGroup) Leader() (leader int) {
	g.Helper()
	g.Await("a leader", func() bool {
		leader = slices.IndexFunc(g.Servers, func(server *Process) bool {
			log := server.Stderr()
			return Alive(server.Pid) && strings.LastIndex(log, "leading") > max(strings.LastIndex(log, "standing by"), strings.LastIndex(log, "cannot use"))
		})
		return leader >= 0
	})
	return leader
}

// StartSurvivor starts a worker, and on it a survivor as job 1.
func (g *ServerGroup) StartSurvivor() Survivor {
	g.StartWorker("n", "0,1").Says("joined")
	return Survivor{g, g.Start("run", "--gpu", "1", "sh", "-c", "echo $$; "+UntilReleased+"; echo $$").Says("\n")}
}

// Survivor is a task that prints its pid before and after whatever a test does.
type Survivor struct {
	Group *ServerGroup
	Run   *Process
}

// AssertUntouched releases the task, and checks that it ran from start to end in one process.
func (s Survivor) AssertUntouched() {
	s.Group.Helper()
	s.Group.Release()
	pids := strings.Fields(s.Run.Exits(0).Stdout())
	if attempts := s.Group.Show("1").Attempts; len(pids) != 2 || pids[0] != pids[1] || len(attempts) != 1 {
		s.Group.Errorf("the task printed %q, in attempts %+v", pids, attempts)
	}
}
