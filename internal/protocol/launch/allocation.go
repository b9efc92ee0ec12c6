package launch

import (
	"path/filepath"
	"slices"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/auth"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/protocol/wire"
)

// describeAllocation tells a node its part in an allocation of Slurm's.
func (a *assembly) describeAllocation() {
	t := a.task
	if t.stage.Slurm == nil {
		return
	}
	attempt := t.attempt
	described := &allotv1.Allocation{
		Job: int64(attempt.Job), Number: int64(attempt.Job), Name: t.Spec.Name, User: t.Owner.Name,
		Restarts: int32(attempt.Number - 1), Spec: convert.SlurmToAPI(t.stage.Slurm),
	}
	if array, place := t.stage.SlurmArray(attempt.Ordinal); len(array.Ranges) > 0 {
		described.Array = arrayTask(array, place)
		if t.Spec.NumberTasks {
			described.Number += int64(place)
		}
	}
	batch := &wire.Batch{Allocation: described}
	if t.stage.Gang {
		batch.Position = int32(attempt.Ordinal)
		a.launch.Rendezvous = &wire.Rendezvous{Port: int32(t.Port)} // the other members are ordered once the leader reports a port
		for rank, member := range t.Members {
			described.Nodes = append(described.Nodes, allocatedNode(member, t.stage.RoleOf(rank).Resources))
		}
	} else {
		described.Nodes = append(described.Nodes, allocatedNode(state.Member{Placement: attempt.Placement}, t.role.Resources))
	}
	if batch.Position == 0 {
		batch.Script = described.Spec.Script
	}
	described.Spec.Script = ""
	a.launch.Batch = batch
	a.env.Set(taskenv.AllocationNode, itoa(batch.Position))
}

func allocatedNode(member state.Member, request resource.Request) *allotv1.AllocatedNode {
	return &allotv1.AllocatedNode{
		Name: member.Node, Host: member.Host, Cpus: int32(max(1, (request.CPUs + resource.One - 1).Wholes())),
		Gpus: addresses(member.Devices, resource.GPU), GpuShare: int64(gpuShare(member.Devices)),
	}
}

func arrayTask(array job.Array, place int) *allotv1.ArrayTask {
	index, count := array.Indices(place)
	task := &allotv1.ArrayTask{Index: int64(index), Count: int64(count), Min: int64(index), Max: int64(index), Step: 1}
	for _, r := range array.Ranges {
		task.Min, task.Max = min(task.Min, int64(r.First)), max(task.Max, int64(r.Last-(r.Last-r.First)%r.Step))
	}
	if len(array.Ranges) == 1 {
		task.Step = int64(array.Ranges[0].Step)
	}
	return task
}

// outsideAllocations returns a step that an allocation goes without. Such steps guide frameworks, which
// in an allocation go by Slurm's variables instead.
func outsideAllocations(take func(*assembly)) func(*assembly) {
	return func(a *assembly) {
		if a.launch.Batch == nil {
			take(a)
		}
	}
}

// enterAllocation gives an allocation's first process Slurm's variables.
func (a *assembly) enterAllocation() {
	if a.launch.Batch != nil {
		a.supervisor.NameAllocation(a.env)
	}
}

// offerSlurmCommands puts allot's srun, and the like, ahead of any other.
func (a *assembly) offerSlurmCommands() {
	dir := a.supervisor.SlurmCommands
	if dir == "" {
		return
	}
	path, set := a.env.Lookup("PATH")
	if !set {
		path = taskenv.DefaultPath
	}
	if !slices.Contains(filepath.SplitList(path), dir) {
		a.env.Set("PATH", dir+string(filepath.ListSeparator)+path)
	}
}

// stepTask is what a supervisor knows of a task of a step.
type stepTask struct {
	*allotv1.StepTask

	own *taskenv.Env // the attempt's environment
}

// StepEnv returns the environment of a step's task, on the node whose attempt has the environment own.
// As for Complete, the caller must have just the rights of the task's user.
func (s Supervisor) StepEnv(own []string, task *allotv1.StepTask) []string {
	a := assembly{launch: &wire.Launch{Env: task.Env}, supervisor: &s, stepTask: &stepTask{task, taskenv.Parse(own)}}
	if task.Extends {
		a.launch.Env = slices.Concat(own, task.Env)
	}
	a.takeSteps(forStepTask)
	return a.launch.Env
}

var (
	// gpuLists name a task's GPUs, with an entry for each.
	gpuLists = []string{taskenv.VisibleGPUs, "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", DeviceVariable(resource.GPU), taskenv.NodeGPUs}
	// ofNode are the variables whose values hold only on the node that set them.
	ofNode = named(append([]string{"ALLOT_*", "CUDA_MPS_*", "SLURM_JOB_UID", "SLURM_JOB_GID", "SLURM_JOB_USER", "SLURM_JOB_GPUS"}, gpuLists...)...)
	// ofShare are those that a node sets for a task's GPUs, unless the task has its own values.
	ofShare = append([]string{"CUDA_DEVICE_ORDER"}, frameworkLimits...)
)

// takeNodeVariables replaces what a step's task has brought from srun's node with this node's.
func (a *assembly) takeNodeVariables() {
	own := a.stepTask.own
	a.env.Unset(auth.TokenVariable)
	for _, name := range a.env.Names() {
		if ofNode.has(name) && (ofTask.has(name) || !strings.HasPrefix(name, "ALLOT_")) {
			a.env.Unset(name)
		}
	}
	for _, name := range own.Names() {
		if value, _ := own.Lookup(name); ofNode.has(name) {
			a.env.Set(name, value)
		} else if slices.Contains(ofShare, name) {
			a.env.SetDefault(name, value)
		}
	}
}

// showStepGPUs leaves a step's task only its own GPUs.
func (a *assembly) showStepGPUs() {
	for _, name := range gpuLists {
		list, _ := a.env.Lookup(name)
		if list == "" {
			continue
		}
		var shown []string
		for at, gpu := range strings.Split(list, ",") {
			if slices.Contains(a.stepTask.Gpus, int32(at)) {
				shown = append(shown, gpu)
			}
		}
		a.env.Set(name, strings.Join(shown, ","))
	}
}
