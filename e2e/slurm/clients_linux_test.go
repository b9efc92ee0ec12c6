//go:build integration

package slurm

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/base/expect"
)

// newClientSandbox has a personal cluster, Slurm's commands, and the clients' files.
func newClientSandbox(t *testing.T) *harness.Sandbox {
	t.Helper()
	s := harness.New(t)
	s.IsolateNetwork()
	s.Check(os.CopyFS(s.Dir, os.DirFS("testdata/peers")))
	s.Allot("up", "--declare=cpus=4", "--declare=gpu=1")
	return withLinks(s)
}

func TestDaskScalesUpAndDown(t *testing.T) {
	s := newClientSandbox(t)
	dask, err := exec.LookPath("dask")
	s.Check(err)
	printed := s.Launch(s.Program(filepath.Join(filepath.Dir(dask), "python"), "scale.py")).Exits(0).Stdout()
	expect.Equal(t, "the client's output", printed, "jobs: 2\nids: ['1', '2']\nsum: 2470\njobs: 1\nsum: 190\njobs: 0\n")
}

func TestSnakemakeRunsSeveralRules(t *testing.T) {
	s := newClientSandbox(t).WithEnv("USER=root")
	// Unless it is given a rate of 1 or less, Snakemake looks at its jobs every 33 s.
	s.Launch(s.Program("snakemake", "--slurm", "--jobs=2", "--cores=2", "--scheduler=greedy", "--max-status-checks-per-second=1")).Exits(0)
	expect.Equal(t, "the sum, the GPUs and the CPUs", s.Read("total.txt"), "13 1 2\n")
	s.WantOutput("COMPLETED\nCOMPLETED\nCOMPLETED\n", "sacct", "-nXP", "--format=state")
}
