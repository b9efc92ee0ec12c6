package jobs

import (
	"slices"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestATableNamesFewOfAJobsNodesAndJSONAll(t *testing.T) {
	s := harness.New(t)
	s.StartServer()
	s.Allot("run", "-d", "--tasks", "4", "--cpus", "1", "sleep", "600")
	for _, step := range []struct{ node, shown string }{{"n10", " n10 "}, {"n9", " n9,n10 "}, {"n11", " n9,+2 "}} {
		s.StartWorker(step.node, "--declare", "cpus=1")
		s.AwaitShown(step.shown, "jobs")
	}
	if got := harness.Query[[]struct{ Nodes []string }](s, "jobs")[0].Nodes; !slices.Equal(got, []string{"n9", "n10", "n11"}) {
		t.Errorf("the JSON has the nodes %v", got)
	}
}
