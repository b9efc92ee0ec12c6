package step

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/compat/slurm/hostlist"
	"github.com/allot/allot/internal/compat/slurm/option"
	"github.com/allot/allot/internal/model/resource"
)

// Check refuses the options that no step can honour, and adds notes for those that it passes over.
func Check(o *option.Options) error {
	switch {
	case len(o.Command) == 0:
		return errors.New("No command given to execute") //nolint:staticcheck // these are Slurm's words
	case o.MultiProg:
		return errors.New("--multi-prog is not supported: run a script that chooses by $SLURM_PROCID")
	case o.Distribution != "" && o.Distribution != "block" && o.Distribution != "cyclic":
		return fmt.Errorf("--distribution=%s is not supported: choose block or cyclic", o.Distribution)
	case o.MPI != "" && o.MPI != "none":
		o.Notes = append(o.Notes, fmt.Sprintf("--mpi=%s has no effect in allot, which has no PMI: start a program that calls MPI with mpirun", o.MPI))
	}
	return nil
}

// RequestIn returns what srun's options ask of an allocation that is already there. Most of them have
// come from the job's variables, and those give way to its flags.
func RequestIn(o *option.Options) (_ *allotv1.StepRequest, err error) {
	if o.Flagged("constraint") && o.Constraint != os.Getenv("SLURM_JOB_CONSTRAINTS") && os.Getenv("SLURM_JOB_NUM_NODES") != "1" {
		return nil, errors.New("--constraint is not supported for a step: give it to the job, or choose among the job's nodes with --nodelist")
	}
	request := &allotv1.StepRequest{
		Relative: count(o.Relative), Overlap: o.Overlap, Overcommit: o.Overcommit, Cyclic: o.Distribution == "cyclic",
	}
	request.Include, err = readHosts(cmp.Or(o.NodeList, o.NodeFile), o.NodeList == "")
	if err != nil {
		return nil, err
	}
	request.Exclude, err = readHosts(o.Exclude, false)
	if err != nil {
		return nil, err
	}
	nodes, tasks, perNode := sizes(o, len(request.Include), len(request.Exclude)+o.Relative)
	request.Nodes, request.Tasks, request.TasksPerNode, request.CpusPerTask = count(nodes), count(tasks), count(perNode), count(o.CPUsPerTask)
	request.Exact = o.Exact || o.Exclusive || o.CPUsPerTask > 0
	askForGPUs(request, o)
	if o.Flagged("ntasks-per-gpu") && !o.Flagged("ntasks") {
		gpus := resource.Amount(cmp.Or(request.GetGpus(), request.GetGpusPerNode()*int64(nodes))).Wholes()
		if gpus == 0 {
			return nil, errors.New("--ntasks-per-gpu needs --gpus, --gpus-per-node or --gres beside it")
		}
		request.Tasks, request.TasksPerNode = count(gpus*o.TasksPerGPU), 0
	}
	return request, nil
}

// sizes returns a step's numbers of nodes, tasks, and tasks on each node. Zero leaves one to the leader.
func sizes(o *option.Options, included, excluded int) (nodes, tasks, perNode int) {
	nodes, tasks, perNode = o.Nodes, o.Tasks, o.TasksPerNode
	if !o.Flagged("nodes") && included+excluded > 0 {
		nodes = included
	}
	if fewerNodes := o.Flagged("nodes") || nodes != o.Nodes; !o.Flagged("ntasks") && perNode > 0 && (fewerNodes || o.Flagged("ntasks-per-node")) {
		tasks = 0
	}
	if tasks > 0 && tasks < nodes && included < nodes {
		nodes = max(tasks, included)
	}
	if o.Flagged("ntasks") && !o.Flagged("ntasks-per-node") && tasks != nodes*perNode {
		perNode = 0
	}
	return nodes, tasks, perNode
}

// askForGPUs sets the GPUs that a step asks for. The job's own numbers for all its nodes mean all GPUs.
func askForGPUs(request *allotv1.StepRequest, o *option.Options) {
	gres := slices.IndexFunc(o.Gres, func(g option.Gres) bool { return g.Name == resource.GPU })
	switch {
	case o.Flagged("gpus-per-task"):
		request.GpusPerTask = new(int64(o.GPUsPerTask.Amount))
	case o.Flagged("gpus"):
		request.Gpus = new(int64(o.GPUs.Amount))
	case o.Flagged("gpus-per-node"):
		request.GpusPerNode = new(int64(o.GPUsPerNode.Amount))
	case o.Given("gres") && gres >= 0:
		request.GpusPerNode = new(int64(o.Gres[gres].Amount))
	case o.Given("gres") && len(o.Gres) == 0:
		request.GpusPerNode = new(int64(0))
	case o.GPUsPerTask.Amount > 0:
		request.GpusPerTask = new(int64(o.GPUsPerTask.Amount))
	}
}

// RequestWhole returns the step that fills an allocation which srun has asked for by itself.
func RequestWhole(o *option.Options, a *allotv1.Allocation) *allotv1.StepRequest {
	request := &allotv1.StepRequest{
		Nodes: count(len(a.Nodes)), Tasks: a.Spec.Tasks, TasksPerNode: a.Spec.TasksPerNode, CpusPerTask: a.Spec.CpusPerTask,
		Overcommit: o.Overcommit, Cyclic: o.Distribution == "cyclic",
	}
	if a.Spec.GpusPerTask > 0 {
		request.GpusPerTask = new(int64(resource.Amount(a.Spec.GpusPerTask) * resource.One))
	}
	return request
}

// readHosts returns the names, each once, in a host list or in the file that it names.
func readHosts(list string, isFile bool) ([]string, error) {
	if list != "" && (isFile || strings.Contains(list, "/")) {
		text, err := os.ReadFile(list)
		if err != nil {
			return nil, err
		}
		list = strings.TrimPrefix(string(text), "\uFEFF")
	}
	names, err := hostlist.Expand(list)
	slices.Sort(names)
	return slices.Compact(names), err
}

func count(n int) int32 { return int32(min(n, math.MaxInt32)) }
