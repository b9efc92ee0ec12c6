//go:build integration

package e2e

import (
	"fmt"
	"net"
	"os"
	"os/user"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/server/store/pgtest"
)

// site is servers on one store, each with a home and an address of its own.
// Its sandbox's commands reach them over TLS, as an administrator.
type site struct {
	*sandbox
	addresses   []string
	servers     []*process
	store       string
	workerToken string
}

var sites atomic.Int32

// newSite takes the servers' file, and the URL of a store or else nothing.
func newSite(s *sandbox, servers int, store, file string) *site {
	f := &site{sandbox: s, servers: make([]*process, servers), store: store}
	f.write("server.yaml", file)
	// On a loopback address of its own, nobody takes a port while its server is down.
	host := fmt.Sprintf("127.%d.%d", 1+os.Getpid()%250, sites.Add(1)%250)
	for i := range servers {
		listener, err := net.Listen("tcp", fmt.Sprintf("%s.%d:0", host, i+1))
		f.check(err)
		f.addresses = append(f.addresses, listener.Addr().String())
		f.check(listener.Close())
		f.startServer(i)
		f.servers[i].says("serving")
	}
	token := func(args ...string) string {
		return strings.TrimSpace(f.on(0, append([]string{"token", "create"}, args...)...).exits(0).stdout())
	}
	f.workerToken = token("--worker")
	me, err := user.Current()
	f.check(err)
	f.env = append(f.env, "ALLOT_TOKEN="+token("--user", me.Username, "--admin"), "ALLOT_SERVER="+strings.Join(f.addresses, ","))
	f.Cleanup(func() {
		for i, server := range f.servers {
			if f.Failed() {
				f.Logf("server %d: %s", i, server)
			}
		}
	})
	return f
}

// with starts allot with more variables.
func (f *site) with(env []string, args ...string) *process {
	cmd := f.command(args...)
	cmd.Env = slices.Concat(cmd.Env, env)
	return f.launch(cmd)
}

// on starts allot in a server's home, where it talks to that server alone.
func (f *site) on(server int, args ...string) *process {
	return f.with([]string{"ALLOT_HOME=" + f.path(fmt.Sprint("server-", server)), "ALLOT_SERVER=", "ALLOT_TOKEN=", "ALLOT_STORE=" + f.store}, args...)
}

func (f *site) startServer(i int) {
	f.servers[i] = f.on(i, "server", "--config", "server.yaml", "--listen", f.addresses[i])
}

func (f *site) startWorker(name, gpus string) *process {
	return f.with([]string{"ALLOT_TOKEN=" + f.workerToken}, "worker", "--node-name", name, "--declare", "gpu="+gpus, "--declare", "cpus=8")
}

// leader returns the server that has most lately said that it leads, and is alive.
func (f *site) leader() (leader int) {
	f.Helper()
	f.await("a leader", func() bool {
		leader = slices.IndexFunc(f.servers, func(server *process) bool {
			log := server.stderr()
			return alive(server.Process.Pid) && strings.LastIndex(log, "leading") > max(strings.LastIndex(log, "standing by"), strings.LastIndex(log, "cannot use"))
		})
		return leader >= 0
	})
	return leader
}

// survivor is a task that prints its pid before and after whatever a test does.
type survivor struct {
	f   *site
	run *process
}

func (f *site) startSurvivor() survivor {
	f.startWorker("n", "0,1").says("joined")
	return survivor{f, f.start("run", "--gpu", "1", "sh", "-c", "echo $$; "+hold+"; echo $$").says("\n")}
}

func (s survivor) assertUntouched() {
	s.f.Helper()
	s.f.release()
	pids := strings.Fields(s.run.exits(0).stdout())
	if attempts := s.f.show("1").Attempts; len(pids) != 2 || pids[0] != pids[1] || len(attempts) != 1 {
		s.f.Errorf("the task printed %q, in attempts %+v", pids, attempts)
	}
}

func TestAStandbyTakesOverWithTasksUntouched(t *testing.T) {
	for name, file := range map[string]string{"a shared log_dir": "log_dir: logs", "the first server's home": ""} {
		t.Run(name, func(t *testing.T) {
			f := newSite(newSandbox(t), 2, pgtest.Start(t).NewDatabase(), file)
			task := f.startSurvivor()
			f.allot("run", "echo", "before")
			f.check(os.Mkdir(f.path("code"), 0o700))
			f.write("code/file", "from the snapshot")
			waiting := f.command("run", "-d", "--snapshot", "--after-job", "1", "cat", "file")
			waiting.Dir = f.path("code")
			f.launch(waiting).exits(0)
			if _, err := f.callSocket(1); !strings.Contains(fmt.Sprint(err), "unavailable: this server is a standby") {
				t.Errorf("the standby answered %v", err)
			}

			f.servers[0].crash()
			f.servers[1].says("leading")
			if got := f.allot("run", "echo", "after"); got != "after\n" {
				t.Errorf("stdout = %q", got)
			}
			f.start("logs", "2").exits(0).says("before")
			task.assertUntouched()
			f.start("logs", "-f", "3").exits(0).says("from the snapshot")
		})
	}
}

func TestAServerThatLacksTheClustersFilesDoesNotStart(t *testing.T) {
	f := newSite(newSandbox(t), 1, pgtest.Start(t).NewDatabase(), "")
	f.startWorker("n", "0").says("joined")
	f.allot("run", "echo", "kept")
	f.servers[0].crash()
	// To a server on another machine, the first one's home is not there.
	f.check(os.Rename(f.path("server-0"), f.path("elsewhere")))
	f.on(1, "server").exits(1).says("does not hold this cluster's logs").says("set log_dir")

	f.write("server.yaml", "log_dir: shared")
	f.check(os.Rename(f.path("elsewhere/logs"), f.path("shared")))
	f.on(1, "server", "--config", "server.yaml").exits(1).says("does not hold this cluster's snapshots")

	f.check(os.Rename(f.path("elsewhere/snapshots"), f.path("shared/snapshots")))
	f.startServer(0)
	f.servers[0].says("leading")
	f.start("logs", "1").exits(0).says("kept")
}

func TestAStandbyDoesNotGuessWhereAnEarlierReleaseKeepsItsFiles(t *testing.T) {
	pg := pgtest.Start(t)
	f := newSite(newSandbox(t), 1, pg.NewDatabase(), "")
	f.servers[0].says("leading")
	pg.Exec(f.store, "DELETE FROM secrets WHERE name IN ('log_dir', 'snapshot_dir')")
	f.on(1, "server").exits(1).says("keeps the logs in its own home").says("set log_dir")
}

// callSocket submits a job to one server, once.
func (f *site) callSocket(server int) (*allotv1.SubmitJobResponse, error) {
	return submitOnce(f.Context(), f.path(fmt.Sprint("server-", server)))
}

func TestAResumedLeaderWritesNothing(t *testing.T) {
	f := newSite(newSandbox(t), 2, pgtest.Start(t).NewDatabase(), "log_dir: logs")
	task := f.startSurvivor()
	f.servers[0].signal(syscall.SIGSTOP)
	answered := make(chan error)
	go func() {
		_, err := f.callSocket(0)
		answered <- err
	}()
	f.servers[1].says("leading")
	f.allot("run", "--name", "successor", "true")

	f.servers[0].signal(syscall.SIGCONT)
	if err := <-answered; connect.CodeOf(err) != connect.CodeUnavailable {
		t.Errorf("the request that waited for the old leader got %v", err)
	}
	f.servers[0].says("standing by")
	if jobs := query[[]struct{ Name string }](f.sandbox, "jobs", "--all"); len(jobs) != 2 || !slices.Contains(jobs, struct{ Name string }{"successor"}) {
		t.Errorf("jobs: %+v", jobs)
	}

	f.servers[1].crash()
	f.servers[0].says("epoch=3")
	task.assertUntouched()
}

func TestAServerOutlastsItsPostgreSQL(t *testing.T) {
	s := newSandbox(t)
	pg := pgtest.Start(t)
	f := newSite(s, 1, pg.NewDatabase(), "")
	task := f.startSurvivor()
	pg.Crash()
	if _, err := f.callSocket(0); connect.CodeOf(err) != connect.CodeUnavailable || !strings.Contains(err.Error(), "the database is unavailable") {
		t.Errorf("a submission got %v", err)
	}
	f.servers[0].says("failed to connect")
	pg.Restart()
	f.leader()
	if id := f.allot("run", "-d", "true"); id != "2\n" {
		t.Errorf("the next job is %q", id)
	}
	task.assertUntouched()
}

// BenchmarkFailover times a leader's end until a new task has run through its successor.
func BenchmarkFailover(b *testing.B) {
	for name, sig := range map[string]syscall.Signal{"killed": syscall.SIGKILL, "frozen": syscall.SIGSTOP} {
		b.Run(name, func(b *testing.B) {
			f := newSite(newSandbox(b), 2, pgtest.Start(b).NewDatabase(), "log_dir: logs")
			task := f.startSurvivor()
			for leader := 0; b.Loop(); leader = 1 - leader {
				f.servers[leader].signal(sig)
				f.await("a task to run", func() bool { return f.command("run", "true").Run() == nil })

				b.StopTimer()
				_ = f.servers[leader].Process.Kill()
				f.servers[leader].exits(-1)
				f.startServer(leader)
				f.servers[leader].says("standing by")
				b.StartTimer()
			}
			task.assertUntouched()
		})
	}
}
