package view

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/report"
)

// A table shows so much of a job's name, and so many of its nodes.
const (
	MaxListedName  = 40
	MaxListedNodes = 2
)

// ListedJob is a job with what it holds now, and why it waits.
type ListedJob struct {
	Job
	GPUs        report.Amount `json:"gpus"`
	Nodes       []string      `json:"nodes"`
	IdleGPUs    report.Amount `json:"idle_gpus,omitempty"`
	IdleSeconds float64       `json:"idle_s,omitempty"`
	Wait        *Wait         `json:"wait,omitempty"`

	nodeCount int // for a table, Nodes may have only the first
}

// NewListedJob returns the view of a job in a list. activity is nil for one that has ended.
func NewListedJob(j *allotv1.Job, activity *allotv1.Activity) ListedJob {
	v := ListedJob{Job: NewJob(j), GPUs: report.Amount(AmountOf(activity.GetGpus())), Nodes: append([]string{}, activity.GetNodes()...)}
	v.IdleGPUs, v.IdleSeconds = report.Amount(AmountOf(activity.GetIdleGpus())), activity.GetIdleFor().AsDuration().Seconds()
	v.nodeCount = int(activity.GetNodeCount())
	if wait := activity.GetWait(); wait != nil {
		v.Wait = new(NewWait(wait))
	}
	return v
}

// WriteJobs prints a table of jobs.
func WriteJobs(out io.Writer, jobs []ListedJob) error {
	table := report.NewTable(out, "JOB", "NAME", "USER", "QUEUE", "STATE", "TIME", "GPUS", "NODES", "REASON", "TASKS")
	for _, j := range jobs {
		gpus, reason := "-", "-"
		if j.GPUs > 0 {
			gpus = Brief(resource.Amount(j.GPUs))
		}
		if idleFor := report.Duration(fromSeconds(j.IdleSeconds)); j.IdleGPUs > 0 && j.IdleGPUs == j.GPUs {
			gpus += ", idle " + idleFor
		} else if j.IdleGPUs > 0 {
			gpus += fmt.Sprintf(", %s idle %s", Brief(resource.Amount(j.IdleGPUs)), idleFor)
		}
		if j.Wait != nil {
			reason = j.Wait.Reason
		}
		table.Row(strconv.FormatInt(j.ID, 10), Shorten(j.Name, MaxListedName), j.User, BelowRoot(j.Queue), j.Status(), j.Length(),
			gpus, briefNodes(j.Nodes, j.nodeCount), reason, j.Counts.String())
	}
	return table.Flush()
}

// briefNodes lists count nodes. If they are many, it needs only the first one's name.
func briefNodes(names []string, count int) string {
	if count > MaxListedNodes {
		return fmt.Sprintf("%s,+%d", names[0], count-1)
	}
	return cmp.Or(strings.Join(names, ","), "-")
}
