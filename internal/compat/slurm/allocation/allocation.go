// Package allocation is the inside of an allocation of Slurm's: the variables that its script and its
// steps get (variables), how steps share its CPUs and GPUs (ledger), and the commands that they find in
// their PATH (commands).
package allocation

import (
	"slices"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/compat/slurm/filename"
	"github.com/allot/allot/internal/compat/slurm/hostlist"
)

// NodeName returns what an allocation calls the node at a position.
func NodeName(a *allotv1.Allocation, position int32) string {
	if a.ByHost {
		return a.Nodes[position].Host
	}
	return a.Nodes[position].Name
}

// NodeList returns the host list of all of an allocation's nodes.
func NodeList(a *allotv1.Allocation) string {
	names := make([]string, len(a.Nodes))
	for i := range names {
		names[i] = NodeName(a, int32(i))
	}
	return hostlist.Compress(names)
}

// ScriptValues returns what patterns stand for in the names of a script's files.
func ScriptValues(a *allotv1.Allocation) filename.Values {
	values := filename.Values{
		Job: a.Number, ArrayJob: a.Job, Index: filename.NoIndex, Step: filename.BatchStep,
		Node: a.Nodes[0].Name, User: a.User, JobName: a.Name,
	}
	if a.Array != nil {
		values.Index = a.Array.Index
	}
	return values
}

// Task is one task of a step.
type Task struct {
	Step    *allotv1.Step
	Rank    int
	NodeID  int // the place of its node among the step's
	LocalID int // its place among that node's tasks
}

// Tasks returns a step's tasks, by rank.
func Tasks(step *allotv1.Step) (tasks []Task) {
	for nodeID, node := range step.Nodes {
		for localID, rank := range node.Ranks {
			tasks = append(tasks, Task{step, int(rank), nodeID, localID})
		}
	}
	slices.SortFunc(tasks, func(a, b Task) int { return a.Rank - b.Rank })
	return tasks
}

// Node returns what the step has of the task's node.
func (t Task) Node() *allotv1.StepNode { return t.Step.Nodes[t.NodeID] }

// GPUs returns the GPUs that the task sees, as positions among the allocation's on its node. It sees all
// of the step's there, unless the step asked for some for each task.
func (t Task) GPUs(request *allotv1.StepRequest) []int32 {
	node := t.Node()
	if request.GetGpusPerTask() == 0 {
		return node.Gpus
	}
	each := len(node.Gpus) / len(node.Ranks)
	return node.Gpus[t.LocalID*each:][:each]
}

// Values returns what patterns stand for in the names of the task's files.
func (t Task) Values() filename.Values {
	a := t.Step.Allocation
	values := ScriptValues(a)
	values.Step, values.Task, values.NodeID, values.Node = int(t.Step.Id), t.Rank, t.NodeID, a.Nodes[t.Node().Position].Name
	return values
}
