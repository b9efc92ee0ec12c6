package allocation

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/taskenv"
)

type request = allotv1.StepRequest

const one = int64(resource.One)

// twoNodes has four CPUs and two GPUs on each node.
func twoNodes() *allotv1.Allocation {
	return &allotv1.Allocation{Job: 7, Number: 7, Spec: new(allotv1.SlurmSpec), Nodes: []*allotv1.AllocatedNode{
		{Name: "n1", Cpus: 4, Gpus: []string{"2", "5"}, GpuShare: one},
		{Name: "n2", Cpus: 4, Gpus: []string{"0", "1"}, GpuShare: one},
	}}
}

// begin describes a step as NODE:RANKS:GPUS for each node, or returns why it did not begin.
func begin(l *Ledger, r *request) string {
	step, err := l.Begin(r)
	if err != nil {
		return err.Error()
	}
	var nodes []string
	for _, node := range step.Nodes {
		nodes = append(nodes, fmt.Sprintf("%s:%v:%v", NodeName(step.Allocation, node.Position), node.Ranks, node.Gpus))
	}
	return strings.Join(nodes, " ")
}

func TestOneStep(t *testing.T) {
	for _, c := range []struct {
		request *request
		want    string
	}{
		{&request{}, "n1:[0]:[0 1] n2:[1]:[0 1]"},
		{&request{Tasks: 1}, "n1:[0]:[0 1]"},
		{&request{Tasks: 5}, "n1:[0 1 2]:[0 1] n2:[3 4]:[0 1]"},
		{&request{Tasks: 3, Cyclic: true}, "n1:[0 2]:[0 1] n2:[1]:[0 1]"},
		{&request{TasksPerNode: 2, GpusPerTask: new(one)}, "n1:[0 1]:[0 1] n2:[2 3]:[0 1]"},
		{&request{Gpus: new(3 * one)}, "n1:[0]:[0 1] n2:[1]:[0]"},
		{&request{Include: []string{"n2"}, GpusPerNode: new(int64(0))}, "n2:[0]:[]"},
		{&request{Exclude: []string{"n1"}}, "n2:[0]:[0 1]"},
		{&request{Relative: 1}, "n2:[0]:[0 1]"},
		{&request{Nodes: 1, Tasks: 3, GpusPerTask: new(one / 2)}, "n1:[0 1 2]:[0 0 1]"},
		{&request{Nodes: 1, Tasks: 5, Overcommit: true}, "n1:[0 1 2 3 4]:[0 1]"},
		{&request{Tasks: 9}, "More processors"},
		{&request{Tasks: 2, CpusPerTask: 5}, "More processors"},
		{&request{Nodes: 3}, "Requested node configuration"},
		{&request{Include: []string{"n3"}}, "Requested node configuration"},
		{&request{GpusPerNode: new(3 * one)}, "Invalid generic resource"},
		{&request{Tasks: 6, GpusPerTask: new(one)}, "Invalid generic resource"},
		{&request{Tasks: -1}, "a step's numbers"},
	} {
		got := begin(NewLedger(twoNodes()), c.request)
		if isError := !strings.HasPrefix(c.want, "n"); got != c.want && (!isError || !strings.HasPrefix(got, c.want)) {
			t.Errorf("%v: got %q, want %q", c.request, got, c.want)
		}
	}
}

func TestStepsShareNothingUnlessTheyOverlap(t *testing.T) {
	l, oneGPU := NewLedger(twoNodes()), &request{Tasks: 1, Exact: true, Gpus: new(one)}
	for _, want := range []string{"n1:[0]:[0]", "n2:[0]:[0]", "n1:[0]:[1]", "n2:[0]:[1]", ErrBusy.Error()} {
		expect.Equal(t, "a step of one GPU", begin(l, oneGPU), want)
	}
	expect.Equal(t, "a step of whole nodes", begin(l, &request{GpusPerNode: new(int64(0))}), ErrBusy.Error())
	expect.Equal(t, "an overlapping step", begin(l, &request{Tasks: 1, Overlap: true}), "n1:[0]:[0 1]")
	l.End(4) // the overlapping one, which frees nothing
	if _, err := l.Begin(oneGPU); !errors.Is(err, ErrBusy) {
		t.Errorf("got %v", err)
	}
	l.End(2)
	step := expect.Value(l.Begin(oneGPU))
	expect.Equal(t, "the number and the GPU", []int32{step.Id, step.Nodes[0].Position, step.Nodes[0].Gpus[0]}, []int32{5, 0, 1})
}

func TestVariablesOfATask(t *testing.T) {
	r := &request{Tasks: 3, GpusPerTask: new(one), Exact: true}
	task, env := Tasks(expect.Value(NewLedger(twoNodes()).Begin(r)))[1], taskenv.Parse(nil)
	NameJob(env, task.Step.Allocation)
	NameTask(env, task, r)
	for name, want := range map[string]string{
		"JOB_ID": "7", "JOB_NODELIST": "n[1-2]", "JOB_CPUS_PER_NODE": "4(x2)", "STEP_TASKS_PER_NODE": "2,1", "NTASKS": "3",
		"PROCID": "1", "LOCALID": "1", "NODEID": "0", "GTIDS": "0,1", "STEP_GPUS": "2,5", "CPUS_ON_NODE": "2", "RESTART_COUNT": "",
	} {
		got, _ := env.Lookup("SLURM_" + name)
		expect.Equal(t, name, got, want)
	}
	expect.Equal(t, "its GPUs", task.GPUs(r), []int32{1})
}
