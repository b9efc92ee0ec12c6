package jobs

import (
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/base/expect"
)

func TestGangsKeepToARack(t *testing.T) {
	s := harness.New(t)
	s.StartServer()
	for _, node := range [][2]string{{"a", "r2"}, {"b", "r1"}, {"c", "r2"}} {
		s.StartWorker(node[0], "--declare", "cpus=1", "--label", "rack="+node[1])
	}
	refused := func(why string, flags ...string) {
		t.Helper()
		s.Start(append(append([]string{"run", "--gang"}, flags...), "true")...).Exits(125).Says(why)
	}
	refused("the roomiest rack has room for 2 of 3", "--tasks", "3", "--same", "rack")
	refused("a label named row", "--tasks", "2", "--same", "row")
	refused("the label row, and none of the 3 nodes has it", "--tasks", "2", "--prefer-same", "row")
	refused("min_tasks, 3, is more than tasks, 2", "--tasks", "2", "--min-tasks", "3")

	// A preference spreads if it must, with its ranks along the label.
	spread := s.Allot("run", "--gang", "--tasks", "3", "--prefer-same", "rack", "sh", "-c", "echo $RANK$ALLOT_NODE")
	expect.Equal(t, "ranks and nodes", harness.SortedLines(spread), []string{"0b", "1a", "2c"})

	// An elastic gang takes the roomiest rack, and leaves the other free.
	s.Allot("run", "-d", "--gang", "--tasks", "3", "--min-tasks", "1", "--same", "rack", "sleep", "600")
	s.Await("two members", func() bool { return s.Show("2").Counts.Running == 2 })
	s.WantShown("2", "stage main has 2 of 3 members running, and needs at least 1; rack: r2\n")
	if why := s.Allot("why", "2"); !strings.Contains(why, "runs with 2 of its 3 members; another needs 1 CPU; none is free in its gang's rack, r2") {
		t.Errorf("why says:\n%s", why)
	}
	s.Allot("run", "-d", "--gang", "--tasks", "2", "--same", "rack", "true")
	if why := s.Allot("why", "3"); !strings.Contains(why, "the roomiest rack has room for 1 of 2") {
		t.Errorf("why says:\n%s", why)
	}
}

func TestAMembersSilenceOutlastsTheServer(t *testing.T) {
	c := &harness.Cluster{Sandbox: harness.New(t)}
	c.StartWhatIsDown()
	c.Allot("run", "-d", "--gang", "--tasks", "2", "--stall-timeout", "3s", "sh", "-c",
		"[ $RANK = 0 ] && until [ -e hush ]; do echo . | tee -a dots; sleep 0.1; done; exec sleep 600")
	c.Await("rank 1 to be long silent", func() bool { return strings.Count(c.Read("dots"), ".") > 50 })
	c.KillServer()
	c.StartWhatIsDown()
	c.Write("hush", "")
	c.Await("the stall", func() bool { return c.Show("1").State == "failed" })
	c.WantShown("1", "rank 1 on node n fell silent first")
}
