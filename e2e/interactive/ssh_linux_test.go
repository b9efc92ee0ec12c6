package interactive

import (
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestSSHRunsAShellOrACommandLine(t *testing.T) {
	s := harness.New(t)
	s.Allot("up", "--declare", "cpus=2")
	s.Allot("run", "-d", "sh", "-c", "echo $$ >pid; "+harness.UntilReleased)
	s.AwaitPid("pid")
	if got := s.StartWithInput(strings.NewReader("in\n"), "ssh", "1", "echo $ALLOT_JOB;", "cat; exit 3").Exits(3).Stdout(); got != "1\nin\n" {
		t.Errorf("it printed %q", got)
	}
	screen := s.StartOnScreen("ssh", "last")
	screen.Press("echo job-$ALLOT_JOB; exit 4\r").Expect("job-1").Ends(4)
	s.Refuses(125, "takes no job", "ssh", "--config", "1")
}

// The reader of a pipe is given the whole grace to finish, but a session's stdin is no such pipe.
func TestAnOpenSessionDoesNotKeepAnEndedTaskForItsGrace(t *testing.T) {
	s := harness.New(t)
	s.Allot("up", "--declare", "cpus=2")
	s.Allot("run", "-d", "--grace", "1h", "sh", "-c", "echo $$ >pid; "+harness.UntilReleased)
	s.AwaitPid("pid")
	session := s.Start("ssh", "1", "echo $$ >session; exec sleep 7200")
	s.AwaitPid("session")
	s.Release()
	session.Exits(143)
	s.Start("wait", "1").Exits(0)
}
