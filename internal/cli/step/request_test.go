package step

import (
	"os"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/compat/slurm/option"
)

func TestAStepTakesNoConstraintOfItsOwn(t *testing.T) {
	t.Setenv("SLURM_JOB_NUM_NODES", "2")
	t.Setenv("SLURM_JOB_CONSTRAINTS", "gpu")
	request := func(constraint string) error {
		return expect.ErrorOf(RequestIn(expect.Value(option.Parse(option.Srun, option.Input{Args: []string{"-C", constraint, "true"}, Getenv: os.Getenv}))))
	}
	expect.OK(t, request("gpu"))
	expect.Error(t, request("a100"), "--constraint is not supported for a step")
}

func TestFlagsOverruleTheJobsSizes(t *testing.T) {
	job := map[string]string{"SLURM_NNODES": "4", "SLURM_NTASKS": "8", "SLURM_NTASKS_PER_NODE": "2"}
	for flags, want := range map[string][3]int32{ // nodes, tasks, and tasks on each node
		"":                    {4, 8, 2},
		"-N1":                 {1, 0, 2},
		"-n1":                 {1, 1, 0},
		"-n12":                {4, 12, 0},
		"-w n[2-3]":           {2, 0, 2},
		"-x n1":               {0, 0, 2},
		"-N1 -n1 -w n2":       {1, 1, 0},
		"--ntasks-per-node=1": {4, 0, 1},
	} {
		o := expect.Value(option.Parse(option.Srun, option.Input{Args: strings.Fields(flags + " true"), Getenv: func(name string) string { return job[name] }}))
		request := expect.Value(RequestIn(o))
		expect.Equal(t, flags, [3]int32{request.Nodes, request.Tasks, request.TasksPerNode}, want)
	}
}
