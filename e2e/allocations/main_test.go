// Package allocations tests the inside of an allocation of Slurm's: its script, its steps, and the
// commands that they run.
package allocations

import (
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// cluster has the nodes n1 and n2, each with four CPUs and two GPUs.
type cluster struct {
	*harness.Sandbox
	server  *harness.Process
	workers []*harness.Process
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{Sandbox: harness.New(t)}
	c.start()
	return c
}

func (c *cluster) start() {
	c.server = c.StartServer()
	c.workers = []*harness.Process{
		c.StartWorker("n1", "--declare", "cpus=4", "--declare", "gpu=0,1"),
		c.StartWorker("n2", "--declare", "cpus=4", "--declare", "gpu=2,3"),
	}
}

// submit submits a script, whose output goes to the file "out", and returns the job's number.
func submit(s *harness.Sandbox, flags, script string) string {
	s.Helper()
	s.Write("job.sh", "#!/bin/bash\n"+script)
	return strings.TrimSpace(s.Allot(strings.Fields("sbatch --parsable -o out " + flags + " job.sh")...))
}

// awaitEnd waits for a job, which must exit with a code, and returns the file "out".
func awaitEnd(s *harness.Sandbox, job string, code int) string {
	s.Helper()
	defer func() {
		if s.Failed() {
			s.Log("the job printed:\n" + s.Read("out"))
		}
	}()
	s.Start("wait", job).Exits(code)
	return s.Read("out")
}

func awaitOutput(s *harness.Sandbox, text string, times int) {
	s.Helper()
	if !harness.Await(func() bool { return strings.Count(s.Read("out"), text) >= times }) {
		s.Fatalf("the job never printed %q %d times:\n%s", text, times, s.Read("out"))
	}
}
