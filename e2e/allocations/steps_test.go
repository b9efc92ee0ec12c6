package allocations

import (
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/base/expect"
)

func TestTheScriptRunsOnceAndSrunFansOut(t *testing.T) {
	c := newCluster(t)
	job := submit(c.Sandbox, "-N2 --ntasks-per-node=2 --gres=gpu:2 -e err", `
echo "script $SLURM_JOB_ID $SLURM_JOB_NODELIST $SLURM_NTASKS $SLURM_TASKS_PER_NODE"
env | grep -E '^(RANK|WORLD_SIZE|MASTER_|PET_|ALLOT_TOKEN)'
export FROM_SCRIPT=kept
srun -l sh -c 'echo $SLURM_STEP_ID $SLURM_NODEID $SLURM_LOCALID $FROM_SCRIPT $([ $SLURMD_NODENAME = $ALLOT_NODE ] && echo there)' | sort
echo "captured $(srun -N1 -n1 -w n2 printenv CUDA_VISIBLE_DEVICES)"
srun --gpus-per-task=1 printenv CUDA_VISIBLE_DEVICES | sort | paste -s
echo typed | srun -n2 cat
srun -n2 -o 'task-%s-%t' sh -c 'echo out $SLURM_PROCID; echo err >&2'
srun -n2 sh -c 'exit $((SLURM_PROCID * 7))'; echo "highest $?"
srun -n2 -K sh -c '[ $SLURM_PROCID = 1 ] && exit 3; exec sleep 600'; echo "ended $?"
srun -n1 no-such-program; echo "missing $?"
srun -n5 true; echo "refused $?"
(umask 027; ulimit -Sn 200; srun -r1 -n1 sh -c 'echo $(umask) $(ulimit -Sn)')
srun -n2 yes | head -1
exit 5`)
	out := strings.Replace(awaitEnd(c.Sandbox, job, 5), "n[2,1]", "n[1-2]", 1)
	expect.Equal(t, "the output", out, `script 1 n[1-2] 4 2(x2)
0: 0 0 0 kept there
1: 0 0 1 kept there
2: 0 1 0 kept there
3: 0 1 1 kept there
captured 2,3
0	1	2	3
typed
typed
highest 7
ended 143
missing 127
refused 1
0027 200
y
`)
	expect.Equal(t, "a task's own file", c.Read("task-4-1"), "out 1\nerr\n")
	for _, want := range []string{"task 1: Exited with exit code 7", "no-such-program", "More processors requested than permitted"} {
		if !strings.Contains(c.Read("err"), want) {
			t.Errorf("want %q among the errors:\n%s", want, c.Read("err"))
		}
	}
}

func TestALoginShellKeepsSlurmsCommands(t *testing.T) {
	s := harness.New(t)
	s = s.WithEnv("HOME=" + s.Dir)
	s.Write(".bash_profile", "PATH=/usr/bin:/bin\nmodule() { echo loaded $1; }\n")
	s.Allot("up", "--declare", "cpus=4")
	for _, option := range []string{"-l", "--login", "-el"} {
		s.Write("job.sh", "#!/bin/bash "+option+`
module "$1"
[ "$(command -v srun)" -ef "$ALLOT_BIN" ] && srun echo step
exit 3`)
		s.Start("sbatch", "--wait", "-o", "out", "job.sh", "a b").Exits(3)
		if out := s.Read("out"); !strings.HasSuffix(out, "loaded a b\nstep\n") { // the machine's own profile may print
			t.Errorf("under bash %s the script printed:\n%s", option, out)
		}
	}
}

func TestStepsAtOnceGetGPUsOfTheirOwn(t *testing.T) {
	c := newCluster(t)
	job := submit(c.Sandbox, "-N2 --ntasks-per-node=3 --gres=gpu:2", `
for i in 1 2 3 4 5; do
	srun --exact -N1 -n1 --gpus=1 sh -c 'echo on $CUDA_VISIBLE_DEVICES; `+harness.UntilReleased+`' &
done
until [ $(grep -c '^on' out) = 4 ]; do sleep 0.05; done
srun --overlap -n1 echo beside
wait`)
	awaitOutput(c.Sandbox, "beside", 1)
	awaitOutput(c.Sandbox, "Requested nodes are busy", 1)
	for _, gpu := range "0123" {
		expect.Equal(t, "the steps on GPU "+string(gpu), strings.Count(c.Read("out"), "on "+string(gpu)), 1)
	}
	c.Release()
	expect.Equal(t, "the steps that ran", strings.Count("\n"+awaitEnd(c.Sandbox, job, 0), "\non "), 5)
}

func TestStepsAndCommandsRideOutRestarts(t *testing.T) {
	c := newCluster(t)
	job := submit(c.Sandbox, "-N2", `
set -e
srun -l sh -c 'echo before; `+harness.UntilReleased+`; echo after' &
`+harness.UntilReleased+`
echo asking
echo "submitted $(sbatch --parsable -o /dev/null --wrap true)"
wait $!`)
	awaitOutput(c.Sandbox, "before", 2)
	c.server.Crash()
	for _, worker := range c.workers {
		worker.Crash()
	}
	c.Release()
	awaitOutput(c.Sandbox, "asking", 1)
	awaitOutput(c.Sandbox, "0: after", 1)
	c.start()
	expect.Equal(t, "the output", harness.SortedLines(awaitEnd(c.Sandbox, job, 0)),
		[]string{"0: after", "0: before", "1: after", "1: before", "asking", "submitted 2"})
}

func TestAStepOutlivesTheServerAlone(t *testing.T) {
	c := newCluster(t)
	job := submit(c.Sandbox, "-N2", `srun -r1 -N1 sh -c 'echo before; `+harness.UntilReleased+`; echo after'`)
	awaitOutput(c.Sandbox, "before", 1)
	c.server.Crash()
	c.Release()
	c.StartServer()
	expect.Equal(t, "the output", awaitEnd(c.Sandbox, job, 0), "before\nafter\n")
}
