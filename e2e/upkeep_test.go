package e2e

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestOldJobsGoWithTheirOutputAndKeepTheirNumbers(t *testing.T) {
	s := newSandbox(t)
	s.write("server.yaml", "retention: forever")
	server := s.startServer("--config", "server.yaml")
	s.startWorker("n", "--declare", "cpus=4")
	s.start("run", "sh", "-c", "echo running; "+hold).says("running")
	s.allot("run", "--tasks", "3", "echo", "old")
	s.write("server.yaml", "retention: 1s")
	s.allot("reload")
	s.await("the old output to go", func() bool {
		logs, _ := filepath.Glob(s.path("home/logs/*/*/*"))
		return len(logs) == 1
	})
	s.start("show", "2").says("job 2 has been removed")
	s.start("run", "--after-job", "1,2", "true").exits(125).says("job 2 has been removed")

	server.crash()
	s.startServer()
	if id, output := s.allot("run", "-d", "true"), s.allot("logs", "1"); id != "3\n" || output != "running\n" {
		t.Errorf("the next job is %q, and the running one has printed %q", id, output)
	}
}

func TestTheOldestOutputGoesFirst(t *testing.T) {
	const size = 400_000
	s := newSandbox(t)
	s.write("server.yaml", "log_budget: 1Mi")
	s.startServer("--config", "server.yaml")
	s.startWorker("n", "--declare", "cpus=4")
	const printing = "head -c 400000 /dev/zero; echo printed"
	s.start("run", "sh", "-c", printing+"; "+hold).says("printed")
	s.allot("run", "sh", "-c", printing)
	s.allot("run", "sh", "-c", printing)
	s.await("output to be removed", func() bool {
		return s.command("logs", "2").Run() != nil
	})
	s.start("logs", "2").exits(1).says("400008 bytes that are not here: they were removed to keep within log_budget")
	if running, newest := s.allot("logs", "1"), s.allot("logs", "3"); len(running) < size || len(newest) < size {
		t.Errorf("the running job has %d bytes left, and the newest %d", len(running), len(newest))
	}
}

func TestRestoringABackup(t *testing.T) {
	s := newSandbox(t)
	s.start("server", "backup", "copy.db").says("there is no SQLite database")
	server := s.startServer()
	s.startWorker("n", "--declare", "cpus=4")
	s.allot("run", "echo", "first")
	s.allot("run", "-d", "sh", "-c", "echo $$ > spanning; "+hold)
	s.allot("run", "-d", "sh", "-c", "echo $$ > brief; until [ -e copied ]; do sleep 0.05; done")
	s.awaitPid("spanning")
	s.awaitPid("brief")
	s.allot("server", "backup", "copy.db")
	s.start("server", "backup", "copy.db").says("never replaces")
	s.write("copied", "")
	s.allot("wait", "3")
	s.start("run", "sh", "-c", "echo $$ > later; echo forgotten; "+hold).says("forgotten").crash()

	server.signal(syscall.SIGTERM)
	server.exits(0)
	s.check(os.Rename(s.path("copy.db"), s.path("home/allot.db")))
	s.startServer()
	later := s.awaitPid("later")
	s.await("the task that the backup lacks to be stopped", func() bool { return !alive(later) })
	if got := s.allot("run", "echo", "new") + s.allot("logs", "1"); got != "new\nfirst\n" {
		t.Errorf("a new job and an old one printed %q", got)
	}
	s.release()
	s.allot("wait", "2", "3")
	if spanning, brief := s.show("2").Attempts, s.show("3").Attempts; len(spanning) != 1 || len(brief) != 2 || brief[0].Outcome != "lost" {
		t.Errorf("the task that still ran has %+v, and the one that had ended %+v", spanning, brief)
	}
}
