//go:build integration

package chaos

import (
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/allot/allot/e2e/harness"
)

const (
	shortLease = 2 * time.Second
	grace      = time.Second
	// pastTheLease is long enough for the server to give up a silent node, stop the rest of a gang, and replace it.
	pastTheLease = shortLease + shortLease/2 + shortLease/20 + time.Second + grace + 300*time.Millisecond
)

var nodes = []string{"n1", "n2", "n3"}

// A cluster is a server and a worker for each node. A node has two GPUs, and no two have the same address.
type cluster struct {
	*harness.Sandbox
	*ledger

	registry *registry
	server   *daemon
	workers  map[string]*daemon // by node
}

// A daemon is the server or a worker. Whoever kills or pauses it holds its lock until it runs again.
type daemon struct {
	sync.Mutex

	name    string
	args    []string
	process *harness.Process
}

func newCluster(t *testing.T, lease time.Duration) *cluster {
	s := harness.New(t)
	c := &cluster{Sandbox: s, ledger: newLedger(s), registry: newRegistry(s), workers: map[string]*daemon{}}
	c.Write("task.sh", taskScript)
	c.Write("server.yaml", fmt.Sprintf("lease: %v\nhold_after: 1s\n", lease))
	c.server = &daemon{name: "server", args: []string{"server", "--config", "server.yaml"}}
	c.Cleanup(c.logDaemons)
	c.start(c.server)
	for i, node := range nodes {
		c.addWorker(node, fmt.Sprintf("%d,%d", 2*i, 2*i+1))
	}
	c.awaitNodes()
	return c
}

// addWorker starts a worker that shares neither claims nor images with the others, as on a host of its own.
func (c *cluster) addWorker(node, gpus string) {
	c.workers[node] = &daemon{name: node, args: []string{
		"worker", "--node-name", node, "--label", "node=" + node, "--declare", "cpus=8", "--declare", "gpu=" + gpus,
		"--image-cache", c.Path(node + "-images"), "--image-budget", "64Mi",
	}}
	c.start(c.workers[node])
}

func (c *cluster) daemons() []*daemon {
	return append(slices.Collect(maps.Values(c.workers)), c.server)
}

// start starts a daemon, and does not wait for it. All its lives share one log.
func (c *cluster) start(d *daemon) {
	log, err := os.OpenFile(c.Path(d.name+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	c.Check(err)
	defer log.Close()
	cmd := c.WithEnv("ALLOT_CLAIMS_DIR=" + c.Path(d.name+"-claims")).Command(d.args...)
	cmd.Stderr = log
	d.process = c.Launch(cmd)
}

// end sends a daemon a signal that ends it, and waits for that. It must not have ended by itself.
func (c *cluster) end(d *daemon, signal syscall.Signal) {
	if !harness.Alive(d.process.Pid) {
		c.violate(daemonExited, d.name, "nobody had killed it")
	}
	_ = d.process.Process.Signal(signal) // it may have ended, as was just noted
	c.awaitExit(d.process)
}

func (c *cluster) awaitExit(p *harness.Process) {
	select {
	case <-p.Exited:
	case <-time.After(harness.Patience):
		c.Fatalf("never exited: %s", p)
	}
}

func exited(p *harness.Process) bool {
	select {
	case <-p.Exited:
		return true
	default:
		return false
	}
}

// awaitServer returns once the server listens. It may be killed at once.
func (c *cluster) awaitServer() {
	c.Await("the server", func() bool {
		conn, err := net.Dial("unix", c.Path("home/allot.sock"))
		return err == nil && conn.Close() == nil
	})
}

func (c *cluster) awaitNodes() {
	c.awaitServer()
	c.Await("every node to be ready", func() bool {
		all := harness.Query[[]harness.Node](c.Sandbox, "nodes")
		return len(all) == len(c.workers) && !slices.ContainsFunc(all, func(n harness.Node) bool { return n.State != "ready" })
	})
}

// find returns a process of this cluster that matches, or nil. A signal to it cannot reach another
// process that has since got its pid.
func (c *cluster) find(matches func(pid int, command string) bool) *os.Process {
	for pid, command := range harness.ProcessesIn(c.Dir) {
		if !matches(pid, command) {
			continue
		}
		if p, err := os.FindProcess(pid); err == nil && harness.ProcessesIn(c.Dir)[pid] == command {
			return p
		}
	}
	return nil
}

func isSupervisor(command string) bool { return strings.Contains(command, " supervise /") }

// logDaemons shows what a failed test needs to be understood.
func (c *cluster) logDaemons() {
	if !c.Failed() {
		return
	}
	for _, v := range c.found() {
		c.Logf("%s: %s: %s", v.check, v.subject, v.detail)
	}
	if *keep != "" {
		output, _ := exec.Command("cp", "-a", c.Dir, *keep).CombinedOutput() // supervisors' files may go meanwhile
		c.Logf("the cluster's folder is copied to %s\n%s", *keep, output)
	}
	for _, d := range c.daemons() {
		log := c.Read(d.name + ".log")
		c.Logf("the end of the log of %s:\n%s", d.name, log[max(0, len(log)-2000):])
	}
}
