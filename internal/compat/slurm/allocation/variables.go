package allocation

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/compat/slurm/hostlist"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/taskenv"
)

// NameJob sets the variables that describe an allocation as a whole, as salloc's command gets them.
func NameJob(env *taskenv.Env, a *allotv1.Allocation) {
	spec := a.Spec
	for _, name := range slices.Sorted(maps.Keys(spec.Variables)) {
		env.Set(name, spec.Variables[name])
	}
	tasks := (&job.Slurm{Tasks: int(spec.Tasks), TasksPerNode: int(spec.TasksPerNode)}).TasksOnNodes(len(a.Nodes))
	cpus, total := make([]int, len(a.Nodes)), 0
	for i, node := range a.Nodes {
		cpus[i], total = int(node.Cpus), total+tasks[i]
	}
	set(env, itoa(a.Number), "SLURM_JOB_ID", "SLURM_JOBID")
	set(env, NodeList(a), "SLURM_JOB_NODELIST", "SLURM_NODELIST")
	set(env, itoa(len(a.Nodes)), "SLURM_JOB_NUM_NODES", "SLURM_NNODES")
	set(env, a.Name, "SLURM_JOB_NAME")
	set(env, counts(cpus), "SLURM_JOB_CPUS_PER_NODE")
	set(env, counts(tasks), "SLURM_TASKS_PER_NODE")
	set(env, spec.Partition, "SLURM_JOB_PARTITION")
	set(env, spec.Account, "SLURM_JOB_ACCOUNT")
	set(env, spec.Qos, "SLURM_JOB_QOS")
	set(env, spec.Constraint, "SLURM_JOB_CONSTRAINTS")
	if spec.Tasks > 0 || spec.TasksPerNode > 0 {
		set(env, itoa(total), "SLURM_NTASKS", "SLURM_NPROCS")
	}
	set(env, unlessZero(spec.TasksPerNode), "SLURM_NTASKS_PER_NODE")
	set(env, unlessZero(spec.CpusPerTask), "SLURM_CPUS_PER_TASK")
	if spec.GpusPerTask > 0 { // a share is among the Variables
		set(env, itoa(spec.GpusPerTask), "SLURM_GPUS_PER_TASK")
	}
	set(env, unlessZero(a.Restarts), "SLURM_RESTART_COUNT")
	if array := a.Array; array != nil {
		set(env, itoa(a.Job), "SLURM_ARRAY_JOB_ID")
		set(env, itoa(array.Index), "SLURM_ARRAY_TASK_ID")
		set(env, itoa(array.Count), "SLURM_ARRAY_TASK_COUNT")
		set(env, itoa(array.Min), "SLURM_ARRAY_TASK_MIN")
		set(env, itoa(array.Max), "SLURM_ARRAY_TASK_MAX")
		set(env, itoa(array.Step), "SLURM_ARRAY_TASK_STEP")
	}
}

// NameNode sets the variables of a batch script, on the node at a position. The caller must be running
// as the job's user.
func NameNode(env *taskenv.Env, a *allotv1.Allocation, position int32) {
	NameJob(env, a)
	node := a.Nodes[position]
	set(env, a.User, "SLURM_JOB_USER")
	set(env, itoa(os.Geteuid()), "SLURM_JOB_UID")
	set(env, itoa(os.Getegid()), "SLURM_JOB_GID")
	set(env, NodeName(a, position), "SLURMD_NODENAME")
	set(env, itoa(position), "SLURM_NODEID")
	set(env, "0", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS")
	set(env, itoa(node.Cpus), "SLURM_CPUS_ON_NODE")
	set(env, strings.Join(node.Gpus, ","), "SLURM_JOB_GPUS")
	set(env, unlessZero(len(node.Gpus)), "SLURM_GPUS_ON_NODE")
	if a.Spec.Output != "" {
		set(env, "BATCH", "ENVIRONMENT")
	}
}

// NameTask sets the variables of a step's task, over those of its job.
func NameTask(env *taskenv.Env, t Task, request *allotv1.StepRequest) {
	a, node := t.Step.Allocation, t.Node()
	names, tasks, total := make([]string, len(t.Step.Nodes)), make([]int, len(t.Step.Nodes)), 0
	for i, other := range t.Step.Nodes {
		names[i], tasks[i], total = NodeName(a, other.Position), len(other.Ranks), total+len(other.Ranks)
	}
	var ranks, gpus []string
	for _, rank := range node.Ranks {
		ranks = append(ranks, itoa(rank))
	}
	for _, at := range slices.Compact(slices.Sorted(slices.Values(node.Gpus))) {
		gpus = append(gpus, a.Nodes[node.Position].Gpus[at])
	}
	set(env, itoa(t.Step.Id), "SLURM_STEP_ID", "SLURM_STEPID")
	set(env, hostlist.Compress(names), "SLURM_STEP_NODELIST")
	set(env, itoa(len(names)), "SLURM_STEP_NUM_NODES", "SLURM_NNODES")
	set(env, itoa(total), "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", "SLURM_NPROCS")
	set(env, counts(tasks), "SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE")
	set(env, unlessZero(request.TasksPerNode), "SLURM_NTASKS_PER_NODE")
	set(env, unlessZero(request.CpusPerTask), "SLURM_CPUS_PER_TASK")
	set(env, cmp.Or(a.Nodes[0].Host, a.Nodes[0].Name), "SLURM_LAUNCH_NODE_IPADDR", "SLURM_SRUN_COMM_HOST")
	set(env, names[t.NodeID], "SLURMD_NODENAME")
	set(env, itoa(t.NodeID), "SLURM_NODEID")
	set(env, itoa(t.Rank), "SLURM_PROCID")
	set(env, itoa(t.LocalID), "SLURM_LOCALID")
	set(env, strings.Join(ranks, ","), "SLURM_GTIDS")
	set(env, itoa(node.Cpus), "SLURM_CPUS_ON_NODE")
	set(env, strings.Join(gpus, ","), "SLURM_STEP_GPUS")
	set(env, unlessZero(len(gpus)), "SLURM_GPUS_ON_NODE")
}

// set gives variables a value or, if that is empty, unsets them.
func set(env *taskenv.Env, value string, names ...string) {
	for _, name := range names {
		if value == "" {
			env.Unset(name)
		} else {
			env.Set(name, value)
		}
	}
}

// counts writes a number for each node, as Slurm does: 4(x2),1.
func counts(numbers []int) string {
	var runs []string
	for len(numbers) > 0 {
		length := 1
		for length < len(numbers) && numbers[length] == numbers[0] {
			length++
		}
		if length == 1 {
			runs = append(runs, itoa(numbers[0]))
		} else {
			runs = append(runs, fmt.Sprintf("%d(x%d)", numbers[0], length))
		}
		numbers = numbers[length:]
	}
	return strings.Join(runs, ",")
}

func itoa[N int | int32 | int64](n N) string { return strconv.FormatInt(int64(n), 10) }

func unlessZero[N int | int32](n N) string {
	if n == 0 {
		return ""
	}
	return itoa(n)
}
