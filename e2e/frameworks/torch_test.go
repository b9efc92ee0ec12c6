//go:build integration

package frameworks

import (
	"os/exec"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/allot/allot/e2e/harness"
)

// TestPyTorchAllReducesAcrossTwoNodes needs PyTorch's python and torchrun on PATH.
func TestPyTorchAllReducesAcrossTwoNodes(t *testing.T) {
	for launcher, test := range map[string]struct {
		gpus string
		want []string
	}{
		"python": {"1", []string{"rank 0 of 2 on a: the sum is 3", "rank 1 of 2 on b: the sum is 3"}},
		"torchrun": {"2", []string{
			"rank 0 of 4 on a: the sum is 10", "rank 1 of 4 on a: the sum is 10",
			"rank 2 of 4 on b: the sum is 10", "rank 3 of 4 on b: the sum is 10",
		}},
	} {
		t.Run(launcher, func(t *testing.T) {
			s := harness.New(t)
			_, err := exec.LookPath(launcher)
			s.Check(err)
			s.Env = append(s.Env, "GLOO_SOCKET_IFNAME=lo")
			s.StartServer()
			s.StartWorker("a", "--declare", "gpu=0,1", "--declare", "cpus=1")
			s.StartWorker("b", "--declare", "gpu=2,3", "--declare", "cpus=1")
			output := s.Allot("run", "--gang", "--tasks", "2", "--gpu", test.gpus, "--", launcher, harness.InProject("examples/allreduce.py"))
			if diff := cmp.Diff(test.want, harness.SortedLines(output)); diff != "" {
				t.Errorf("stdout (-want +got):\n%s", diff)
			}
		})
	}
}
