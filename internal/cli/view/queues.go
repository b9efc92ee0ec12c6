package view

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/report"
)

// Queue is a queue of one partition, as `allot queues --json` prints it.
type Queue struct {
	Path         string       `json:"path"`
	Partition    string       `json:"partition"`
	Leaf         bool         `json:"leaf"`
	Draining     bool         `json:"draining"`
	Stopped      bool         `json:"stopped"`
	Guarantee    queueAmounts `json:"guarantee"`
	Limit        queueAmounts `json:"limit"`
	Used         queueAmounts `json:"used"`
	Borrowed     queueAmounts `json:"borrowed"`
	Waiting      queueAmounts `json:"waiting"`
	RunningTasks int64        `json:"running_tasks"`
	WaitingTasks int64        `json:"waiting_tasks"`
}

// NewQueues returns the views of the queues.
func NewQueues(queues []*allotv1.Queue) []Queue {
	list := []Queue{}
	for _, q := range queues {
		amounts := func(a queueAmounts) queueAmounts { return a.forJSON(q.GetLimit()) }
		list = append(list, Queue{
			Path: q.GetPath(), Partition: q.GetPartition(), Leaf: q.GetLeaf(), Draining: q.GetDraining(), Stopped: q.GetStopped(),
			Guarantee: amounts(q.GetGuarantee()), Limit: amounts(q.GetLimit()), Used: amounts(q.GetUsed()),
			Borrowed: amounts(q.GetBorrowed()), Waiting: amounts(q.GetWaiting()),
			RunningTasks: q.GetRunningTasks(), WaitingTasks: q.GetWaitingTasks(),
		})
	}
	return list
}

// WriteQueues writes one tree for each partition.
func WriteQueues(out io.Writer, queues []*allotv1.Queue) error {
	for first := true; len(queues) > 0; first = false {
		partition := queues[0].GetPartition()
		end := slices.IndexFunc(queues, func(q *allotv1.Queue) bool { return q.GetPartition() != partition })
		if end < 0 {
			end = len(queues)
		}
		if !first {
			fmt.Fprintln(out)
		}
		if partition != "" {
			fmt.Fprintf(out, "Partition %s:\n", report.Text(partition))
		}
		if err := printPartitionQueues(out, queues[:end]); err != nil {
			return err
		}
		queues = queues[end:]
	}
	return nil
}

func printPartitionQueues(out io.Writer, queues []*allotv1.Queue) error {
	queues = depthFirst(queues)
	paths := Map(queues, (*allotv1.Queue).GetPath)
	table := report.NewTable(out, "QUEUE", "GUARANTEE", "LIMIT", "USED", "BORROWED", "RUNNING", "WAITING")
	for i, label := range treeLabels(paths) {
		q := queues[i]
		if q.GetDraining() {
			label += " (draining)"
		} else if q.GetStopped() {
			label += " (stopped)"
		}
		limit := queueAmounts(q.GetLimit()).String()
		if i > 0 && limit == queueAmounts(queues[0].GetLimit()).String() {
			limit = "all"
		}
		waiting := report.Number(int(q.GetWaitingTasks()))
		if q.GetWaitingTasks() > 0 {
			waiting += " (" + queueAmounts(q.GetWaiting()).String() + ")"
		}
		table.Row(label, queueAmounts(q.GetGuarantee()).String(), limit, queueAmounts(q.GetUsed()).String(),
			queueAmounts(q.GetBorrowed()).String(), report.Number(int(q.GetRunningTasks())), waiting)
	}
	return table.Flush()
}

// depthFirst returns the queues with each one after its parent and among its siblings. The server may
// list a draining queue elsewhere.
func depthFirst(queues []*allotv1.Queue) []*allotv1.Queue {
	listed := map[string]bool{}
	children := map[string][]*allotv1.Queue{}
	for _, q := range queues {
		parent := parentPath(q.GetPath())
		if !listed[parent] {
			parent = ""
		}
		listed[q.GetPath()] = true
		children[parent] = append(children[parent], q)
	}
	var ordered []*allotv1.Queue
	var visit func(parent string)
	visit = func(parent string) {
		below := children[parent]
		delete(children, parent)
		for _, q := range below {
			ordered = append(ordered, q)
			visit(q.GetPath())
		}
	}
	visit("")
	return ordered
}

// queueAmounts is an amount of each resource, in CPUs, MiB and devices.
type queueAmounts map[string]float64

func newQueueAmounts(v resource.Vector) queueAmounts {
	amounts := queueAmounts{}
	for name, amount := range v {
		amounts[string(name)] = amountNumber(name, amount)
	}
	return amounts
}

func amountNumber(name resource.Name, amount resource.Amount) float64 {
	if name == resource.Memory {
		return float64(amount)
	}
	return amount.Float()
}

// forJSON returns the amounts under the names that JSON uses. It adds a zero for CPUs, memory and each
// resource of all, where a has none.
func (a queueAmounts) forJSON(all queueAmounts) queueAmounts {
	named := queueAmounts{"cpus": 0, "memory_mib": 0}
	for _, amounts := range []queueAmounts{all, a} {
		for name := range amounts {
			named[jsonResourceName(resource.Name(name))] = a[name]
		}
	}
	return named
}

// String returns the amounts that are not zero, rounded for reading.
func (a queueAmounts) String() string {
	present := resource.Vector{}
	for name, amount := range a {
		if amount != 0 {
			present[resource.Name(name)] = 0
		}
	}
	var parts []string
	for _, name := range present.Names() {
		amount, unit := a[string(name)], ""
		if name == resource.Memory {
			unit = "Mi"
			for _, larger := range []string{"Gi", "Ti", "Pi"} {
				if amount >= 1024 {
					amount, unit = amount/1024, larger
				}
			}
		}
		amount = cmp.Or(math.Round(amount*100)/100, amount)
		parts = append(parts, string(name)+"="+strconv.FormatFloat(amount, 'f', -1, 64)+unit)
	}
	return cmp.Or(strings.Join(parts, " "), "-")
}

// treeLabels draws queues as a tree, given their paths in depth-first order. A
// queue whose parent is not among them shows its whole path.
func treeLabels(paths []string) []string {
	labels := make([]string, len(paths))
	lastChild := map[string]string{}
	for _, path := range paths {
		lastChild[parentPath(path)] = path
	}
	indents := map[string]string{}
	for i, path := range paths {
		indent, placed := indents[parentPath(path)]
		switch name := path[strings.LastIndex(path, ".")+1:]; {
		case !placed:
			labels[i], indents[path] = path, ""
		case lastChild[parentPath(path)] == path:
			labels[i], indents[path] = indent+"└─ "+name, indent+"   "
		default:
			labels[i], indents[path] = indent+"├─ "+name, indent+"│  "
		}
	}
	return labels
}

func parentPath(path string) string { return path[:max(0, strings.LastIndex(path, "."))] }
