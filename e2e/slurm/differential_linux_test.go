//go:build integration

package slurm

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/base/expect"
)

// stepWait matches what srun says if Slurm is still clearing one step away as the next begins.
var stepWait = regexp.MustCompile(`(?m)^srun: (Job \d+ step creation \w+ disabled, retrying.*|Step created for job \d+)\n`)

// TestSameAsSlurm gives one script of commands to a real Slurm and to an allot with the same node.
func TestSameAsSlurm(t *testing.T) {
	s := harness.New(t)
	s.StartSlurm("ProctrackType=proctrack/pgid\nEnforcePartLimits=ALL\n")
	s.Write("server.yaml", "queues: [{name: default, default_partition: main}]\nslurm: {unknown_names: refuse}\n")
	s.Allot("up", "--config=server.yaml", "--node-name=n1", "--partition=main", "--declare=cpus=400", "--declare=gpu=4")

	play := func(s *harness.Sandbox, folder string) *harness.Process {
		script, err := filepath.Abs("testdata/peers/differential.sh")
		s.Check(err)
		s.Check(os.Mkdir(s.Path(folder), 0o700))
		cmd := s.Program("bash", script)
		cmd.Dir = s.Path(folder)
		return s.Launch(cmd)
	}
	slurm, allot := play(s, "of-slurm"), play(withLinks(s), "of-allot")
	got, want := allot.Exits(0).Stdout(), stepWait.ReplaceAllString(slurm.Exits(0).Stdout(), "")
	if !strings.Contains(want, "SLURM_GPUS_ON_NODE=2") || !strings.Contains(want, "3: labelled") || !strings.Contains(want, "ExitCode=3:0") {
		t.Fatalf("Slurm did not run the jobs:\n%s", want)
	}
	expect.Equal(t, "allot's transcript, against Slurm's", strings.Split(got, "\n"), strings.Split(want, "\n"))
}

// withLinks returns the sandbox as seen by commands that find allot's links in place of Slurm's programs.
func withLinks(s *harness.Sandbox) *harness.Sandbox {
	s.Allot("slurm", "install", "links")
	return s.WithEnv("PATH=" + s.Path("links") + ":" + os.Getenv("PATH"))
}
