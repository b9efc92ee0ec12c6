package pools

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

// These tests cover what is the same for every engine, on the one that needs nothing installed.

func TestABorrowedWorkerOffersItsSizeAndIsShown(t *testing.T) {
	s := harness.New(t)
	s.StartMesosPool("worker_args: [--label, disk=ssd]", "")
	s.Start("run", "--partition", "lent", "--gpu", "2", "--cpus", "3", "true").Exits(125).Says("never run")
	s.Start("run", "--partition", "lent", "--require", "disk=ssd", "sh", "-c", "echo started; "+harness.UntilReleased).Says("started")

	type node struct {
		Pool, Partition string
		CPUs            int
		MemoryMiB       int `json:"memory_mib"`
	}
	if got, want := harness.Query[[]node](s, "nodes"), []node{{"lent", "lent", 2, 1024}}; !slices.Equal(got, want) {
		t.Errorf("the nodes are %v, want %v", got, want)
	}
	s.AwaitShown("busy", "pools", "--workers")
	shown := harness.Query[[]struct {
		Name, Engine, State string
		Worker              map[string]int
	}](s, "pools")[0]
	if shown.Name != "lent" || shown.Engine != "mesos" || shown.State != "ready" || !maps.Equal(shown.Worker, map[string]int{"cpus": 2, "memory_mib": 1024, "gpu": 1}) {
		t.Errorf("the pool is %+v", shown)
	}
}

func TestADrainedBorrowedWorkerLeavesNothingBehind(t *testing.T) {
	s := harness.New(t)
	s.StartMesosPool("", "")
	s.Start("run", "--partition", "lent", "sh", "-c", "echo started; "+harness.UntilReleased).Says("started")
	drain := s.Start("node", "drain", harness.Query[[]struct{ Workers []struct{ Name string } }](s, "pools")[0].Workers[0].Name).Says("waiting for")
	s.Release()
	drain.Exits(0)
	s.Await("the worker and its files to go", func() bool { return len(harness.ProcessesIn(s.Dir)) == 1 && len(s.List("tmp")) == 0 })
}

func TestATaskInAContainerGetsTheImagesEnvironment(t *testing.T) {
	s := harness.New(t)
	s.StartMesosPool("", "image: example/torch, allot_path: "+harness.Binary)
	s.Env = append(s.Env, "FROM_SUBMITTER=yes")
	printed := s.Allot("run", "--partition", "lent", "--env", "GIVEN=yes", "sh", "-c", `env; echo "in $(pwd -P)"; cat /proc/$PPID/environ`)
	for text, want := range map[string]bool{
		"FROM_IMAGE=yes": true, "GIVEN=yes": true, "FROM_SUBMITTER": false, "allot1_": false, "in " + s.Dir + "\n": false, "in /\n": false,
	} {
		if strings.Contains(printed, text) != want {
			t.Errorf("has %q is not %t:\n%s", text, want, printed)
		}
	}
	_, dir, _ := strings.Cut(printed, "\nin ")
	dir, _, _ = strings.Cut(dir, "\n")
	s.WantShown("1.0", `directory: +`+regexp.QuoteMeta(dir)+`\n`)
	if got := s.Allot("run", "--partition", "lent", "--cwd", "/usr", "pwd"); got != "/usr\n" {
		t.Errorf("ran in %q", got)
	}
}

func TestASnapshotReachesATaskInAContainer(t *testing.T) {
	s := harness.New(t)
	s.StartMesosPool("", "image: example/torch, allot_path: "+harness.Binary)
	s.Check(os.Mkdir(s.Path("code"), 0o700))
	s.Write("code/greeting", "hello\n")
	run := s.Command("run", "--partition", "lent", "--snapshot", "cat", "greeting")
	run.Dir = s.Path("code")
	s.Launch(run).Exits(0).Says("hello")
}

func TestTasksOfAWorkerThatIsTakenAwayCostNoRetry(t *testing.T) {
	s := harness.New(t)
	_, master := s.StartMesosPool("", "")
	// One saves its state and exits 0, and one fails.
	job := strings.TrimSpace(s.Allot("run", "-d", "--partition", "lent", "--tasks", "2", "sh", "-c",
		`trap 'echo 1 > saved-$ALLOT_TASK; exit $ALLOT_TASK' TERM; echo $$ > pid-$ALLOT_TASK-$ALLOT_ATTEMPT; `+harness.UntilReleased))
	s.AwaitPid("pid-0-1")
	s.AwaitPid("pid-1-1")
	master.Evict(s.Show(job).Attempts[0].Node)
	s.AwaitPid("saved-0")
	s.AwaitPid("saved-1")
	s.Release()
	s.Allot("wait", job)
	var outcomes []string
	for _, attempt := range s.Show(job).Attempts {
		outcomes = append(outcomes, attempt.Outcome)
	}
	slices.Sort(outcomes)
	if !slices.Equal(outcomes, []string{"lost", "lost", "succeeded", "succeeded"}) {
		t.Errorf("the outcomes are %v", outcomes)
	}
	s.Start("run", "--partition", "lent", "sh", "-c", "kill $$").Exits(143)
}

func TestABorrowedWorkerGivesUpOnItsServer(t *testing.T) {
	s := harness.New(t)
	server, master := s.StartMesosPool("give_up_after: 3s", "")
	s.Write("server.yaml", "lease: 3s\n"+s.Read("server.yaml"))
	s.Allot("reload")
	s.Allot("run", "-d", "--partition", "lent", "sh", "-c", "echo $$ > pid; "+harness.UntilReleased)
	task := s.AwaitPid("pid")
	server.Crash()
	s.Await("the worker and its task to end", func() bool { return len(master.Running()) == 0 && !harness.Alive(task) })
}

func TestAGangRunsAcrossBorrowedWorkersAndDownReturnsThem(t *testing.T) {
	s := harness.New(t)
	_, master := s.StartMesosPool("", "")
	s.Write("server.yaml", strings.Replace(s.Read("server.yaml"), "idle: 2s", "idle: 1h", 1))
	s.Allot("reload")
	printed := s.Allot("run", "--partition", "lent", "--gang", "--tasks", "3", "--gpu", "1", "sh", "-c", `"$ALLOT_BIN" barrier "$ALLOT_NODE"`)
	workers := master.Running()
	for name := range workers {
		if len(workers) != 3 || strings.Count(printed, name) != 3 {
			t.Fatalf("%d workers ran, and printed:\n%s", len(workers), printed)
		}
	}
	s.Allot("down")
	s.Await("the workers to end", func() bool { return len(master.Running()) == 0 })
}
