//go:build integration

package frameworks

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/base/expect"
)

// newSlurmCluster starts the nodes n1 and n2 with so many GPUs each, and puts Slurm's commands on PATH.
// If they are apart, they seem to be two machines whose names do not resolve.
func newSlurmCluster(t *testing.T, launcher string, gpus int, apart bool) *harness.Sandbox {
	t.Helper()
	s := newTrainingSandbox(t, launcher)
	s.Check(os.CopyFS(s.Dir, os.DirFS("testdata/slurm")))
	s.Allot("slurm", "install", "links")
	path, _ := strings.CutPrefix(s.Env[len(s.Env)-1], "PATH=")
	s.Env = append(s.Env, "PATH="+s.Path("links")+":"+filepath.Dir(harness.Binary)+":"+path)
	s.StartServer()
	for i, cards := range slices.Collect(slices.Chunk([]string{"0", "1", "2", "3"}, gpus))[:2] {
		number := []string{"1", "2"}[i]
		flags := []string{"--declare", "cpus=4", "--declare", "gpu=" + strings.Join(cards, ",") + ","}
		if apart {
			flags = append(flags, "--host", "127.0.0."+number)
		}
		s.StartWorker("n"+number, flags...)
	}
	return s
}

// sbatch submits a script whose output goes to the file "out", and returns the command, which waits for it.
func sbatch(s *harness.Sandbox, flags, script string) *harness.Process {
	s.Write("job.sh", "#!/bin/bash\nset -e\n"+script)
	s.Cleanup(func() {
		if s.Failed() {
			s.Log("the job printed:\n" + s.Read("out"))
		}
	})
	return s.Start(strings.Fields("sbatch --wait -o out -N2 " + flags + " job.sh")...)
}

func TestSrunTorchrun(t *testing.T) {
	s := newSlurmCluster(t, "accelerate", 2, true)
	sbatch(s, "--gpus-per-node=2", `
first=$(scontrol show hostnames $SLURM_JOB_NODELIST | head -1)
address=$(srun --nodes=1 --ntasks=1 -w $first printenv SLURMD_NODENAME)
srun sh -c "torchrun --nnodes \$SLURM_NNODES --node-rank \$SLURM_NODEID --nproc-per-node \$SLURM_GPUS_ON_NODE --master-addr $address with_torch.py"`).Exits(0)
	expectTraining(t, s.Read("out"), 4, 4)
}

func TestJAXFindsItsRanksUnderSrun(t *testing.T) {
	s := newSlurmCluster(t, "accelerate", 1, true)
	sbatch(s, "--gres=gpu:1", "srun python with_jax.py").Exits(0)
	expectTraining(t, s.Read("out"), 2, 2)
}

func TestLightningRequeuesItselfOnTwoNodes(t *testing.T) {
	s := newSlurmCluster(t, "accelerate", 1, true)
	job := sbatch(s, "--ntasks-per-node=1 --gres=gpu:1 --time=2:00:00 --signal=SIGUSR1@3600", "srun python requeued_lightning.py")
	s.Await("both ranks to train", func() bool { return slices.Contains(s.List("."), "idle-0") && slices.Contains(s.List("."), "idle-1") })
	s.Allot("update", "1", "--time", "3601s") // the warning is then due
	job.Exits(0)
	expect.Equal(t, "the ranks that resumed", strings.Count(s.Read("out"), "resumed at step 4\n"), 2)
	expectTraining(t, s.Read("out"), 2, 2)
}

// TestMpirunSpansAnAllocation needs Debian's openmpi-bin and python3-mpi4py.
func TestMpirunSpansAnAllocation(t *testing.T) {
	s := newSlurmCluster(t, "mpirun", 1, false)
	sbatch(s, "--ntasks-per-node=2", `
mpirun --allow-run-as-root --bind-to none --mca oob_tcp_if_include lo --mca btl tcp,self --mca btl_tcp_if_include lo \
	/usr/bin/python3 with_mpi.py > results`).Exits(0)
	expect.Equal(t, "the ranks", harness.SortedLines(s.Read("results")), []string{"n1 4 10", "n1 4 10", "n2 4 10", "n2 4 10"})
}

// TestSubmitit needs the dask command on PATH, beside a Python with submitit.
func TestSubmitit(t *testing.T) {
	for name, want := range map[string]string{
		"map":      "[4, 9, 16]",
		"nodes":    "[(0, 2, 0), (1, 2, 1)]",
		"failure":  "True",
		"cancel":   "True",
		"limit":    "saved by job 1, restart 1",
		"eviction": "saved by job 1, restart 1",
	} {
		t.Run(name, func(t *testing.T) {
			s := newSlurmCluster(t, "dask", 1, false)
			python := filepath.Join(filepath.Dir(expect.Value(exec.LookPath("dask"))), "python")
			expect.Equal(t, "the outcome", s.Launch(s.Program(python, "with_submitit.py", name)).Exits(0).Stdout(), want+"\n")
		})
	}
}
