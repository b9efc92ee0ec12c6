package worker

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/protocol/wire"
)

const (
	exited    = wire.Ending_ENDING_EXITED
	abandoned = wire.Ending_ENDING_ABANDONED
	awaitGo   = "until [ -e go ]; do sleep 0.01; done; "
	// family prints its supervisor's pid, its own, and that of a well hidden descendant.
	family = `echo $PPID; echo $$; (setsid env -i sh -c 'trap "" TERM; echo $$; exec sleep 600' &); sleep 600`
)

func (p *peer) wantJoin(incarnation string, attempts ...int64) {
	p.Helper()
	if p.Incarnation != incarnation || !slices.Equal(p.Attempts, attempts) {
		p.Errorf("joined with the incarnation %s and %v, want %s and %v", p.Incarnation, p.Attempts, incarnation, attempts)
	}
}

// supervisors counts those that have files in the worker's folder.
func (c *cluster) supervisors() (living, gone int) {
	ids, err := c.folder().List()
	expect.OK(c.T, err)
	var commands []byte
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		command, _ := os.ReadFile(path)
		commands = append(commands, command...)
	}
	for _, id := range ids {
		if strings.Contains(string(commands), id.String()) {
			living++
		}
	}
	return living, len(ids) - living
}

func (c *cluster) isClean() bool {
	living, gone := c.supervisors()
	return living+gone == 0 && len(c.folder().Spool().List()) == 0
}

// isAtRest is isClean, but for one spare supervisor.
func (c *cluster) isAtRest() bool {
	living, gone := c.supervisors()
	return living <= 1 && gone == 0 && len(c.folder().Spool().List()) == 0
}

func TestASpareSupervisorWaits(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.start()
	p := c.joined()
	p.send(c.order(1, "echo $PPID; "+awaitGo), c.order(2, "echo $PPID; "+awaitGo))
	busy := slices.Concat(p.pids(1, 1), p.pids(2, 1))
	expect.Eventually(t, "a third stands by", func() bool { living, _ := c.supervisors(); return living == 3 })
	c.touch("go")
	p.hear("both results", func() bool { return len(p.results) == 2 })
	p.acknowledge(1, 2)
	expect.Eventually(t, "two retire", c.isAtRest)

	time.Sleep(2 * retireAfter)
	p.send(c.order(3, "echo $PPID"))
	if used := p.pids(3, 1)[0]; !slices.Contains(busy, used) {
		t.Errorf("after a pause, an attempt got the new supervisor %d, not one of %v", used, busy)
	}
}

func TestRunsAndLeavesNothing(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	joined := make(chan string, 1)
	_, stop := c.start(func(cfg *Config) { cfg.Joined = func(node string) { joined <- node } })
	p := c.joined()
	if node := await(t, "Joined", joined); node != "node" || len(p.Devices) != 1 || c.gpuIsFree() {
		t.Errorf("%s joined with %v", node, p.Join)
	}

	order := c.order(1, "echo $PPID; echo ran >>runs; "+awaitGo+"echo done")
	p.send(order, order, &wire.Order{Attempt: 2})
	p.pids(1, 1)
	c.touch("go")
	p.wantResult(1, exited, "done\n")
	p.wantResult(2, wire.Ending_ENDING_STOPPED, "")
	p.send(order)
	p.acknowledge(1, 2)
	expect.Eventually(t, "only the spare is left", c.isAtRest)
	if runs := c.read("runs"); runs != "ran\n" {
		t.Errorf("runs: %q", runs)
	}

	p.send(c.order(3, "echo $PPID"))
	supervisor := p.pids(3, 1)[0]
	p.wantResult(3, exited, "")
	p.acknowledge(3)
	expect.Eventually(t, "the spool goes", func() bool { return len(c.folder().Spool().List()) == 0 })
	stop()
	if claims, _ := os.ReadDir(filepath.Join(c.dir, "claims")); alive(supervisor) || !c.isClean() || len(claims) > 0 {
		t.Errorf("something is left; claims: %v", claims)
	}
}

func TestTasksOutliveTheWorker(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*cluster) func(){
		"killed":  func(c *cluster) func() { return c.spawn(false) },
		"stopped": func(c *cluster) func() { _, stop := c.start(); return stop },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t)
			end := start(c)
			first := c.joined()
			long := c.order(1, "echo $$; "+awaitGo+"echo $$")
			long.Launch.Rendezvous = &wire.Rendezvous{}
			first.send(long, c.order(2, "echo $PPID; until [ -e go2 ]; do sleep 0.01; done; echo unseen"), c.order(3, "echo early"))
			pid, supervisor := first.pids(1, 1)[0], first.pids(2, 1)[0]
			first.wantResult(3, exited, "early\n")
			first.hear("the port", func() bool { return first.ports[1] != 0 })
			end()
			c.touch("go2")
			expect.Eventually(t, "the supervisor exits", func() bool { return !alive(supervisor) })
			if c.gpuIsFree() {
				t.Error("a running task's GPU is free")
			}

			end = start(c)
			second := c.joined()
			second.wantJoin(first.Incarnation, 1, 2, 3)
			second.wantResult(2, exited, "unseen\n")
			second.wantResult(3, exited, "early\n")
			second.hear("the port again", func() bool { return second.ports[1] == first.ports[1] })
			second.send(long)
			end()
			c.touch("go")
			expect.Eventually(t, "the GPU comes free", c.gpuIsFree)

			start(c)
			third := c.joined()
			third.wantJoin(first.Incarnation, 1, 2, 3)
			third.wantResult(1, exited, fmt.Sprintf("%d\n%[1]d\n", pid))
			third.acknowledge(1, 2, 3)
			expect.Eventually(t, "all is forgotten", c.isAtRest)
		})
	}
}

func TestKillsUnderLoadStartNothingTwice(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	const rounds, each = 10, 8
	var incarnation string
	stored := map[int64]bool{}
	for round := range int64(rounds + 1) {
		kill := c.spawn(false)
		p := c.joined()
		incarnation = cmp.Or(incarnation, p.Incarnation)
		if p.Incarnation != incarnation {
			t.Fatal("the incarnation has changed")
		}
		for id := int64(1); id <= (round+1)*each; id++ {
			if !stored[id] && !slices.Contains(p.Attempts, id) {
				p.send(c.order(id, fmt.Sprintf("echo %d >>runs", id)))
			}
		}
		wanted := 1 + int(round)%each
		p.hear("results", func() bool {
			for id := range p.results {
				if !stored[id] {
					stored[id] = true
					p.acknowledge(id)
				}
			}
			return round < rounds && len(p.results) >= wanted || len(stored) == (rounds+1)*each
		})
		kill()
	}
	runs := strings.Fields(c.read("runs"))
	if distinct := slices.Compact(slices.Sorted(slices.Values(runs))); len(distinct) != len(runs) || len(runs) != len(stored) {
		t.Errorf("runs: %v", runs)
	}
}

func TestTasksOutliveTheServer(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.start()
	first := c.joined()
	first.send(c.order(1, "echo $$; "+awaitGo+"seq 100000"))
	pid := first.pids(1, 1)[0]
	c.server.Close()
	c.touch("go")
	expect.Eventually(t, "the task ends", func() bool { return !alive(pid) })

	c.listen()
	second := c.joined()
	second.wantJoin(first.Incarnation, 1)
	want := fmt.Appendln(nil, pid)
	for i := range 100000 {
		want = fmt.Appendln(want, i+1)
	}
	second.wantResult(1, exited, string(want))
}

func TestKilledSupervisor(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	kill := c.spawn(false)
	first := c.joined()
	first.send(c.order(1, family), c.order(2, family))
	seen, unseen := first.pids(1, 3), first.pids(2, 3)
	expect.OK(t, syscall.Kill(seen[0], syscall.SIGKILL))
	first.wantResult(1, abandoned, "")
	if alive(seen...) || !alive(unseen[2]) {
		t.Errorf("after the result, alive: %v; its neighbour: %v", alive(seen...), alive(unseen[2]))
	}
	first.acknowledge(1)
	expect.Eventually(t, "the dead socket goes", func() bool { _, gone := c.supervisors(); return gone == 0 })

	kill()
	expect.OK(t, syscall.Kill(unseen[0], syscall.SIGKILL))
	c.start()
	if second := c.joined(); second.Incarnation == first.Incarnation || len(second.Attempts) > 0 || alive(unseen...) {
		t.Errorf("joined with %v; alive: %v", second.Join, alive(unseen...))
	}
	expect.Eventually(t, "nothing is left but a spare", c.isAtRest)
}

func TestRebootBeginsANewIncarnation(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	_, stop := c.start()
	first := c.joined()
	stop()
	const memory = "workers/node/memory.json"
	expect.OK(t, os.WriteFile(filepath.Join(c.dir, memory), []byte(strings.Replace(c.read(memory), bootID(), "earlier", 1)), 0o600))
	c.start()
	if c.joined().Incarnation == first.Incarnation {
		t.Error("the incarnation is the same")
	}
}

func TestAnotherStore(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.start()
	first := c.joined()
	first.send(c.order(1, family), c.order(2, "echo old"))
	pids := first.pids(1, 3)
	first.wantResult(2, exited, "old\n")
	c.server.Close()
	c.set(func() { c.store = "second" })
	c.listen()
	second := c.joined()
	if len(second.Attempts) > 0 || alive(pids[1:]...) {
		t.Errorf("joined with %v; alive: %v", second.Join, alive(pids[1:]...))
	}
	expect.Eventually(t, "nothing is left but a spare", c.isAtRest)
	second.send(c.order(2, "echo new"))
	second.wantResult(2, exited, "new\n")
}

func TestEphemeral(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	_, stop := c.start(func(cfg *Config) { cfg.Ephemeral = true })
	p := c.joined()
	p.send(c.order(1, family))
	pids := p.pids(1, 3)
	stop()
	if left, _ := os.ReadDir(filepath.Join(c.dir, "workers")); alive(pids...) || len(left) > 0 {
		t.Errorf("left %v; alive: %v", left, alive(pids...))
	}

	kill := c.spawn(true)
	p = c.joined()
	p.send(c.order(1, family))
	pids = p.pids(1, 3)
	kill()
	expect.Eventually(t, "the task dies with its worker", func() bool { return !alive(pids...) })
}

func TestEndlessOutputStarvesNobody(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.start()
	p := c.joined()
	p.send(c.order(1, "yes"))
	p.hear("a flood", func() bool { return len(p.output[1]) > 1<<20 })
	p.send(c.order(2, "echo quiet"))
	p.wantResult(2, exited, "quiet\n")
	p.send(&wire.Order{Attempt: 1})
	p.wantResult(1, wire.Ending_ENDING_STOPPED, "")
}

func TestSupervisorThatCannotStart(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.start()
	p := c.joined()
	c.touch("workers/node/supervisors")
	p.send(c.order(1, "true"))
	p.wantResult(1, wire.Ending_ENDING_NODE_FAULT, "")
	if result := p.results[1]; result.ExitCode != nil || !strings.Contains(result.Note, "cannot start a supervisor") {
		t.Errorf("got %v", result)
	}
	expect.OK(t, os.Remove(filepath.Join(c.dir, "workers/node/supervisors")))
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	for _, code := range []connect.Code{connect.CodeFailedPrecondition, connect.CodeInvalidArgument, connect.CodePermissionDenied, connect.CodeAlreadyExists} {
		c := newCluster(t)
		c.set(func() { c.refusal["node"] = code })
		done, _ := c.start()
		if err := await(t, "the worker ends", done); fmt.Sprint(err) != `the server refused node "node": not today` || !c.gpuIsFree() {
			t.Errorf("%v: got %v", code, err)
		}
	}

	c := newCluster(t)
	c.start()
	c.joined()
	for name, want := range map[string]string{"node": "another worker on this machine", "second": `held by node "node"`, "..": "cannot be named"} {
		done, _ := c.start(func(cfg *Config) { cfg.Name = name })
		if err := await(t, "the worker ends", done); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestOnlyBeingReplacedEndsAWorkerThatHasJoined(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	done, _ := c.start()
	c.joined().end <- connect.CodeInvalidArgument
	c.joined().end <- connect.CodeAborted
	if err := await(t, "the worker ends", done); !strings.Contains(fmt.Sprint(err), "enough") {
		t.Errorf("got %v", err)
	}
}

func TestDefaultNames(t *testing.T) {
	t.Parallel()
	host, err := os.Hostname()
	expect.OK(t, err)
	c := newCluster(t)
	c.set(func() { c.refusal[host+"-2"] = connect.CodeAlreadyExists })
	join := func(want string) (*peer, func()) {
		t.Helper()
		_, stop := c.start(func(cfg *Config) { cfg.Name, cfg.SkipDeclaredClaims = "", true })
		p := c.joined()
		if p.node != want {
			t.Fatalf("joined as %s, want %s", p.node, want)
		}
		return p, stop
	}
	_, stopFirst := join(host)
	p, stopThird := join(host + "-3")
	p.send(c.order(1, "true"))
	p.wantResult(1, exited, "")
	stopFirst()
	stopThird()
	join(host + "-3")
	join(host)
}
