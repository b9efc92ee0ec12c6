package recovery

import (
	"os"
	"syscall"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestABackupNeedsADatabaseAndANewFile(t *testing.T) {
	s := harness.New(t)
	s.Start("server", "backup", "copy.db").Says("there is no SQLite database")
	s.StartServer()
	s.Allot("server", "backup", "copy.db")
	s.Start("server", "backup", "copy.db").Says("never replaces")
}

func TestARestoredBackupIsReconciledWithWhatRanSince(t *testing.T) {
	s := harness.New(t)
	server := s.StartServer()
	s.StartWorker("n", "--declare", "cpus=4")
	s.Allot("run", "echo", "first")
	s.Allot("run", "-d", "sh", "-c", "echo $$ > spanning; "+harness.UntilReleased)
	s.Allot("run", "-d", "sh", "-c", "echo $$ > brief; until [ -e copied ]; do sleep 0.05; done")
	s.AwaitPid("spanning")
	s.AwaitPid("brief")
	s.Allot("server", "backup", "copy.db")
	s.Write("copied", "")
	s.Allot("wait", "3")
	s.Start("run", "sh", "-c", "echo $$ > later; echo forgotten; "+harness.UntilReleased).Says("forgotten").Crash()

	server.Signal(syscall.SIGTERM)
	server.Exits(0)
	s.Check(os.Rename(s.Path("copy.db"), s.Path("home/allot.db")))
	s.StartServer()
	later := s.AwaitPid("later")
	s.Await("the task that the backup lacks to be stopped", func() bool { return !harness.Alive(later) })
	if got := s.Allot("run", "echo", "new") + s.Allot("logs", "1"); got != "new\nfirst\n" {
		t.Errorf("a new job and an old one printed %q", got)
	}
	s.Release()
	s.Allot("wait", "2", "3")
	if spanning, brief := s.Show("2").Attempts, s.Show("3").Attempts; len(spanning) != 1 || len(brief) != 2 || brief[0].Outcome != "lost" {
		t.Errorf("the task that still ran has %+v, and the one that had ended %+v", spanning, brief)
	}
}

// Here even the note of the highest job number goes back, as when a whole machine is restored.
func TestAClientIsNotJoinedToAnotherJobOfItsNumber(t *testing.T) {
	s := harness.New(t)
	stop := func(server *harness.Process) {
		server.Signal(syscall.SIGTERM)
		server.Exits(0)
	}
	stop(s.StartServer())
	database, tally := s.Read("home/allot.db"), s.Read("home/last-job")
	server := s.StartServer()
	s.StartWorker("n", "--declare", "cpus=4")
	following := s.Start("run", "sh", "-c", "echo first; "+harness.UntilReleased).Says("first")
	following.Signal(syscall.SIGSTOP)
	stop(server)

	s.Write("home/allot.db", database)
	s.Write("home/last-job", tally)
	s.StartServer()
	if got := s.Allot("run", "echo", "second") + s.Allot("logs", "1"); got != "second\nsecond\n" {
		t.Errorf("the new job 1 printed %q", got)
	}
	following.Signal(syscall.SIGCONT)
	if following.Exits(125).Says("job 1 has been lost").Stdout() != "first\n" {
		t.Errorf("the client of the old job 1: %s", following)
	}
}
