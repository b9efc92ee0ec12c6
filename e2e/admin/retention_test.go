package admin

import (
	"path/filepath"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestOldJobsGoWithTheirOutputAndKeepTheirNumbers(t *testing.T) {
	s := harness.New(t)
	s.Write("server.yaml", "retention: forever")
	server := s.StartServer("--config", "server.yaml")
	s.StartWorker("n", "--declare", "cpus=4")
	s.Start("run", "sh", "-c", "echo running; "+harness.UntilReleased).Says("running")
	s.Allot("run", "--tasks", "3", "echo", "old")
	s.Write("server.yaml", "retention: 1s")
	s.Allot("reload")
	s.Await("the old output to go", func() bool {
		logs, _ := filepath.Glob(s.Path("home/logs/*/*/*"))
		return len(logs) == 1
	})
	s.Start("show", "2").Says("job 2 has been removed")
	s.Start("run", "--after-job", "1,2", "true").Exits(125).Says("job 2 has been removed")

	server.Crash()
	s.StartServer()
	if id, output := s.Allot("run", "-d", "true"), s.Allot("logs", "1"); id != "3\n" || output != "running\n" {
		t.Errorf("the next job is %q, and the running one has printed %q", id, output)
	}
}

func TestTheOldestOutputGoesFirst(t *testing.T) {
	const size = 400_000
	s := harness.New(t)
	s.Write("server.yaml", "log_budget: 1Mi")
	s.StartServer("--config", "server.yaml")
	s.StartWorker("n", "--declare", "cpus=4")
	const printing = "head -c 400000 /dev/zero; echo printed"
	s.Start("run", "sh", "-c", printing+"; "+harness.UntilReleased).Says("printed")
	s.Allot("run", "sh", "-c", printing)
	s.Allot("run", "sh", "-c", printing)
	s.Await("output to be removed", func() bool {
		return s.Command("logs", "2").Run() != nil
	})
	s.Start("logs", "2").Exits(1).Says("400008 bytes that are not here: they were removed to keep within log_budget")
	if running, newest := s.Allot("logs", "1"), s.Allot("logs", "3"); len(running) < size || len(newest) < size {
		t.Errorf("the running job has %d bytes left, and the newest %d", len(running), len(newest))
	}
}
