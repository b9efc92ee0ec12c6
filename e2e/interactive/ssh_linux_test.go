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
