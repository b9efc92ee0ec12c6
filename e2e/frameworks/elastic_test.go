//go:build integration

package frameworks

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestTorchrunGrowsShrinksAndLosesANode(t *testing.T) {
	s := harness.New(t)
	script, err := os.ReadFile("testdata/elastic.py")
	s.Check(err)
	s.Write("train.py", string(script))
	s.Write("server.yaml", `queues: [{name: owner, capacity: "[gpu=2]"}, {name: borrower, capacity: "[cpus=1]"}]`)
	s.Env = append(s.Env, "GLOO_SOCKET_IFNAME=lo", "OMP_NUM_THREADS=1")
	s.StartServer("--config", "server.yaml")
	workers := map[string]*harness.Process{
		"a": s.StartWorker("a", "--declare", "gpu=0,", "--declare", "cpus=4"),
		"b": s.StartWorker("b", "--declare", "gpu=1,", "--declare", "cpus=4"),
	}
	s.Allot("run", "-d", "--queue", "borrower", "--gang", "--tasks", "4", "--min-tasks", "1", "--gpu", "1", "--", "torchrun", "train.py")

	// trainsWith waits until so many ranks have saved a checkpoint, which must be later than the last size's.
	began := -1
	trainsWith := func(want int) {
		t.Helper()
		var size, first int
		if !harness.Await(func() bool {
			lines := strings.Split(strings.TrimSpace(s.Read("stretches")), "\n")
			_, err := fmt.Sscan(lines[len(lines)-1], &size, &first)
			return err == nil && size == want
		}) || first <= began {
			t.Fatalf("want %d ranks after step %d, and the sizes and first steps are\n%s%s%s", want, began, s.Read("stretches"), s.Allot("show", "1"), s.Start("logs", "1").Exits(0))
		}
		began = first
	}
	trainsWith(2)

	s.StartWorker("c", "--declare", "gpu=2,3", "--declare", "cpus=4")
	trainsWith(4)

	s.Allot("run", "-d", "--queue", "owner", "--gpu", "2", "sleep", "600")
	trainsWith(2)

	second := s.Show("1").Attempts[1]
	s.CrashWorker(second.Node, workers[second.Node])
	for pid := range strings.FieldsSeq(s.Read("pids-1")) {
		number, err := strconv.Atoi(pid)
		s.Check(err)
		s.Check(syscall.Kill(number, syscall.SIGKILL))
	}
	s.Allot("node", "remove", second.Node, "--force")
	trainsWith(1)

	s.Write("last-step", strconv.Itoa(began+2000))
	s.Allot("wait", "1")
	attempts := s.Show("1").Attempts
	want := []string{attempts[0].Node + ":succeeded", second.Node + ":lost", "c:evicted", "c:evicted"}
	if len(attempts) > len(want) { // a success within a minute of the eviction is not trusted, and runs once more
		want = append(want, want[0])
	}
	s.WantAttempts("1", want...)

	s.Launch(s.Program("torchrun", "--standalone", "--local-addr", "127.0.0.1", "train.py")).Exits(0)
	if got, want := s.Read("weights-0"), s.Read("weights-unbroken"); got == "" || got != want {
		t.Errorf("the steps and weights are %s, and %s in an unbroken run", got, want)
	}
}

func TestExitCodesAreSeenThroughTorchrun(t *testing.T) {
	s := harness.New(t)
	s.Write("exit.py", "import os\nprint('ran')\nraise SystemExit(99 if os.environ['ALLOT_ATTEMPT'] == '1' else 93)\n")
	s.Allot("up", "--declare", "cpus=2")
	run := s.Start("run", "--gang", "--tasks", "1", "--min-tasks", "1", "--retries", "3", "--requeue-on", "99", "--no-retry-on", "93", "torchrun", "exit.py")
	run.Exits(93).Says("exit code 99 is in requeue_on")
	if attempts := s.Show("1").Attempts; len(attempts) != 2 {
		t.Errorf("its attempts are %+v", attempts)
	}
}
