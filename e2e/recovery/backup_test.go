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

func TestAWholeBackupComesBackOnAnotherMachine(t *testing.T) {
	s := harness.New(t)
	s.Write("server.yaml", "log_dir: lost")
	server := s.StartServer("--config", "server.yaml")
	worker := s.StartWorker("n", "--declare", "cpus=4")
	s.Allot("run", "echo", "printed")
	submitSnapshot(s, "--require", "late=yes", "--wait-for-nodes", "cat", "file")
	s.Allot("server", "backup", "--all", "all.tar")
	s.Refuses(1, "never replaces", "server", "backup", "--all", "all.tar")
	s.Refuses(1, "stop it first", "server", "restore", "all.tar")
	worker.Crash()
	server.Crash()

	whole := s.Read("all.tar")
	for _, damaged := range []string{"", "no backup", whole[:1024], whole[:len(whole)/2]} {
		s.Write("damaged", damaged)
		s.Refuses(1, "the database stays as it was", "server", "restore", "damaged")
	}
	s.Start("server", "restore", "all.tar").Exits(0).Says("the former database is in")
	s.Check(os.RemoveAll(s.Path("lost")))
	s = s.WithEnv("ALLOT_HOME=" + s.Path("new"))
	s.Allot("server", "restore", "all.tar")
	s.StartServer()
	s.StartWorker("n", "--label", "late=yes")
	s.WantOutput("printed\n", "logs", "1")
	s.WantOutput("from the snapshot", "logs", "-f", "2")
}

// submitSnapshot submits a job, with run's arguments, from a folder that holds the file "file".
func submitSnapshot(s *harness.Sandbox, args ...string) {
	s.Helper()
	s.Check(os.MkdirAll(s.Path("code"), 0o700))
	s.Write("code/file", "from the snapshot")
	cmd := s.Command(append([]string{"run", "-d", "--snapshot"}, args...)...)
	cmd.Dir = s.Path("code")
	s.Launch(cmd).Exits(0)
}
