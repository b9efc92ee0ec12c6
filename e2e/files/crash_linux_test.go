package files

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/allot/allot/e2e/harness"
)

// stopMidway pauses a process once a file that matches has grown past a size, and returns its size then.
func stopMidway(s *harness.Sandbox, p *harness.Process, pattern string, past int64) (size int64) {
	s.Helper()
	// The process runs only for moments, so that a slow test cannot miss the middle.
	p.Signal(syscall.SIGSTOP)
	for deadline := time.Now().Add(harness.Patience); size <= past; {
		if time.Now().After(deadline) {
			s.Fatalf("no %s grew past %d bytes", pattern, past)
		}
		p.Signal(syscall.SIGCONT)
		time.Sleep(time.Millisecond)
		p.Signal(syscall.SIGSTOP)
		time.Sleep(time.Millisecond)
		for _, path := range matches(s, pattern) {
			if info, err := os.Stat(path); err == nil {
				size = info.Size()
			}
		}
	}
	return size
}

func TestALargeFileOutlastsKillsInBoundedMemory(t *testing.T) {
	const size, most = 110 << 20, 100 << 20
	const draft = "home/snapshots/files/*/*.part"
	s := harness.New(t)
	s.Write("server.yaml", "lease: 10m")
	server, worker := s.StartServer("--config", "server.yaml"), s.StartWorker("n", "--declare", "cpus=1")
	// Numbers at both ends of a hole cost little to write, and still show a piece that is out of place.
	script := `seq 2000000 >model; truncate -s %d model; seq 100000 >>model; ln model ` + s.Path("original") + `; echo ready; ` + untilReleased
	s.Check(os.Mkdir(s.Path("project"), 0o755))
	cmd := s.Command("run", "--snapshot", "sh", "-c", fmt.Sprintf(script, size), s.Dir)
	cmd.Dir = s.Path("project")
	run := s.Launch(cmd).Says("ready")
	s.Release()

	sent := stopMidway(s, worker, draft, 0)
	run.Says("job 1 is storing the files of 1 task: ")
	s.AwaitShown("storing the files of 1 task: ", "show", "1")
	server.Crash()
	server = s.StartServer("--config", "server.yaml")
	stopMidway(s, worker, draft, sent)
	worker.Crash()
	if state := s.Show("1").State; state != "running" {
		t.Errorf("the job has %s before its file was stored", state)
	}
	worker = s.StartWorker("n", "--declare", "cpus=1")
	run.Exits(0).Says("kept 1 file")
	s.WantAttempts("1", "n:succeeded")

	broken := s.Start("fetch", "1", "fetched")
	stopMidway(s, broken, "fetched/.allot-part-*", 0)
	broken.Crash()
	fetch := s.Start("fetch", "1", "fetched").Exits(0)
	s.Launch(s.Program("cmp", "original", "fetched/model")).Exits(0)
	if names := s.List("fetched"); len(names) != 1 {
		t.Errorf("the folder has %v", names)
	}
	for name, peak := range map[string]int64{
		"server": s.ProcBytes(server.Pid, "status", "VmHWM"), "worker": s.ProcBytes(worker.Pid, "status", "VmHWM"),
		"fetch": fetch.ProcessState.SysUsage().(*syscall.Rusage).Maxrss << 10,
	} {
		if peak == 0 || peak > most {
			t.Errorf("the %s took %d MiB", name, peak>>20)
		}
	}
}

// powerOff kills a worker, and then its supervisors with their tasks.
func powerOff(s *harness.Sandbox, name string, worker *harness.Process) {
	s.Helper()
	s.CrashWorker(name, worker)
	for pid, command := range harness.ProcessesIn(s.Dir) {
		if strings.Contains(command, " supervise ") && strings.Contains(command, "/workers/"+name+" ") {
			_ = syscall.Kill(pid, syscall.SIGKILL) // an idle one may have gone by itself
			s.Await("a supervisor's end", func() bool { return !harness.Alive(pid) })
		}
	}
}

const firstAttemptHangs = `cat checkpoint; echo $ALLOT_ATTEMPT >checkpoint; test $ALLOT_ATTEMPT = 1 || exit 0; echo ready; sleep 600`

func TestANodeThatLostPowerBringsItsFilesFirst(t *testing.T) {
	s := harness.New(t)
	s.Write("server.yaml", "lease: 10m")
	s.StartServer("--config", "server.yaml")
	worker := s.StartWorker("a", "--declare", "cpus=1")
	submit(s, firstAttemptHangs)
	s.AwaitShown("ready", "logs", "1")
	s.StartWorker("b", "--declare", "cpus=1")
	powerOff(s, "a", worker)
	s.StartWorker("a", "--declare", "cpus=1")
	s.Allot("wait", "1")
	s.WantOutput("1\n", "logs", "1", "--attempt", "2")
}

func TestANodeThatComesBackLateReplacesNothing(t *testing.T) {
	s := harness.New(t)
	s.StartServer(s.ShortLease())
	worker := s.StartWorker("a", "--declare", "cpus=1")
	submit(s, firstAttemptHangs, "--on-disconnect", "continue")
	s.AwaitShown("ready", "logs", "1")
	s.StartWorker("b", "--declare", "cpus=1")
	powerOff(s, "a", worker)
	s.Allot("wait", "1")
	s.StartWorker("a", "--declare", "cpus=1")
	s.WantShown("1", `attempt 1: .* stay on node a in .*: its node came back after attempt 2 had begun`)
	s.Start("fetch", "1", "fetched").Says("fetched 1 file")
	if got := s.Read("fetched/checkpoint"); got != "2\n" {
		t.Errorf("the task's checkpoint is %q", got)
	}
}

func TestFilesAreReadAndWrittenAsTheirUser(t *testing.T) {
	h := harness.NewSharedHost(t)
	if exec.Command("unshare", "--mount", "true").Run() != nil {
		t.Skip("needs a mount namespace, for a /var/cache of its own")
	}
	h.Mkdir("cache", 0o755)
	worker := exec.Command("unshare", "--mount", "sh", "-ec", `mount --bind cache /var/cache; exec allot worker --node-name n --declare cpus=4`)
	worker.Dir, worker.Env = h.Dir, h.With("--worker").Env
	h.Launch(worker)
	h.AwaitReady("n")
	nobody := h.As("nobody")

	h.Write("public/secret", "root's\n")
	nobody.Start("run", "--cwd", "public", "--outputs", "*", "sh", "-c", "echo mine >mine; ln -s secret link").Exits(0).Says("its user may not read secret")
	if list := nobody.Allot("fetch", "1", "--list"); !strings.Contains(list, " mine\n") || strings.Contains(list, "  secret\n") {
		t.Errorf("the job has kept:\n%s", list)
	}
	h.As("another").Refuses(1, "only its owner", "fetch", "1")

	submit(nobody, `find . ! -user nobody; test -e d && exit; mkdir d; echo hidden >d/f; chmod 0 d/f d; exit 1`, "--retries", "1")
	nobody.Allot("wait", "2")
	nobody.WantOutput("", "logs", "2")
	wantFetched(nobody, "2", "d/f", "hidden\n")
}
