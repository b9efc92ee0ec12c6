package e2e

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/allot/allot/internal/pool/mesos/mesostest"
)

// These test what is the same for every engine, on the one that needs nothing installed.

// startLending returns a server whose pool has these keys beside its worker.
func (s *sandbox) startLending(keys, mesosKeys string) (*process, *mesostest.Master) {
	s.Helper()
	s.env = append(s.env, "FROM_IMAGE=yes")
	master := s.startMesos(mesostest.Options{})
	s.env = s.env[:len(s.env)-1]
	master.AddAgents(mesostest.Agent{ID: "a", Resources: mesostest.Resources{"cpus": 8, "mem": 8000, "gpus": 4}})
	return s.startPool(lender{pool: fmt.Sprintf("worker: {cpus: 2, memory: 1Gi, gpu: 1}\nmesos: {master: %q, %s}\n%s", master.URL, mesosKeys, keys)}), master
}

func TestABorrowedWorkerOffersItsSizeAndIsShown(t *testing.T) {
	s := newSandbox(t)
	s.startLending("worker_args: [--label, disk=ssd]", "")
	s.start("run", "--partition", "lent", "--gpu", "2", "--cpus", "3", "true").exits(125).says("never run")
	s.start("run", "--partition", "lent", "--require", "disk=ssd", "sh", "-c", "echo started; "+hold).says("started")

	type node struct {
		Pool, Partition string
		CPUs            int
		MemoryMiB       int `json:"memory_mib"`
	}
	if got, want := query[[]node](s, "nodes"), []node{{"lent", "lent", 2, 1024}}; !slices.Equal(got, want) {
		t.Errorf("the nodes are %v, want %v", got, want)
	}
	s.awaitShown("busy", "pools", "--workers")
	shown := query[[]struct {
		Name, Engine, State string
		Worker              map[string]int
		Workers             []struct{ Name string }
	}](s, "pools")[0]
	if shown.Name != "lent" || shown.Engine != "mesos" || shown.State != "ready" || !maps.Equal(shown.Worker, map[string]int{"cpus": 2, "memory_mib": 1024, "gpu": 1}) {
		t.Errorf("the pool is %+v", shown)
	}

	drain := s.start("node", "drain", shown.Workers[0].Name).says("waiting for")
	s.release()
	drain.exits(0)
	s.await("the worker and its files to go", func() bool { return len(processesIn(s.dir)) == 1 && len(s.list("tmp")) == 0 })
}

func TestATaskInAContainerGetsTheImagesEnvironment(t *testing.T) {
	s := newSandbox(t)
	s.startLending("", "image: example/torch, allot_path: "+binary)
	s.env = append(s.env, "FROM_SUBMITTER=yes")
	printed := s.allot("run", "--partition", "lent", "--env", "GIVEN=yes", "sh", "-c", `env; echo "in $(pwd -P)"; cat /proc/$PPID/environ`)
	for text, want := range map[string]bool{
		"FROM_IMAGE=yes": true, "GIVEN=yes": true, "FROM_SUBMITTER": false, "allot1_": false, "in " + s.dir + "\n": false, "in /\n": false,
	} {
		if strings.Contains(printed, text) != want {
			t.Errorf("has %q is not %t:\n%s", text, want, printed)
		}
	}
	if got := s.allot("run", "--partition", "lent", "--cwd", "/usr", "pwd"); got != "/usr\n" {
		t.Errorf("ran in %q", got)
	}
	s.check(os.Mkdir(s.path("code"), 0o700))
	s.write("code/greeting", "hello\n")
	run := s.command("run", "--partition", "lent", "--snapshot", "cat", "greeting")
	run.Dir = s.path("code")
	s.launch(run).exits(0).says("hello")
}

func TestTasksOfAWorkerThatIsTakenAwayCostNoRetry(t *testing.T) {
	s := newSandbox(t)
	_, master := s.startLending("", "")
	// One saves its state and exits 0, and one fails.
	job := strings.TrimSpace(s.allot("run", "-d", "--partition", "lent", "--tasks", "2", "sh", "-c",
		`trap 'echo 1 > saved-$ALLOT_TASK; exit $ALLOT_TASK' TERM; echo $$ > pid-$ALLOT_TASK-$ALLOT_ATTEMPT; `+hold))
	s.awaitPid("pid-0-1")
	s.awaitPid("pid-1-1")
	master.Evict(s.show(job).Attempts[0].Node)
	s.awaitPid("saved-0")
	s.awaitPid("saved-1")
	s.release()
	s.allot("wait", job)
	var outcomes []string
	for _, attempt := range s.show(job).Attempts {
		outcomes = append(outcomes, attempt.Outcome)
	}
	slices.Sort(outcomes)
	if !slices.Equal(outcomes, []string{"lost", "lost", "succeeded", "succeeded"}) {
		t.Errorf("the outcomes are %v", outcomes)
	}
	s.start("run", "--partition", "lent", "sh", "-c", "kill $$").exits(143)
}

func TestABorrowedWorkerGivesUpOnItsServer(t *testing.T) {
	s := newSandbox(t)
	server, master := s.startLending("give_up_after: 3s", "")
	s.write("server.yaml", "lease: 3s\n"+s.read("server.yaml"))
	s.allot("reload")
	s.allot("run", "-d", "--partition", "lent", "sh", "-c", "echo $$ > pid; "+hold)
	task := s.awaitPid("pid")
	server.crash()
	s.await("the worker and its task to end", func() bool { return len(master.Running()) == 0 && !alive(task) })
}

func TestAGangRunsAcrossBorrowedWorkersAndDownReturnsThem(t *testing.T) {
	s := newSandbox(t)
	_, master := s.startLending("", "")
	s.write("server.yaml", strings.Replace(s.read("server.yaml"), "idle: 2s", "idle: 1h", 1))
	s.allot("reload")
	printed := s.allot("run", "--partition", "lent", "--gang", "--tasks", "3", "--gpu", "1", "sh", "-c", `"$ALLOT_BIN" barrier "$ALLOT_NODE"`)
	workers := master.Running()
	for name := range workers {
		if len(workers) != 3 || strings.Count(printed, name) != 3 {
			t.Fatalf("%d workers ran, and printed:\n%s", len(workers), printed)
		}
	}
	s.allot("down")
	s.await("the workers to end", func() bool { return len(master.Running()) == 0 })
}
