package cli

import (
	"fmt"
	"io"
	"slices"

	"github.com/allot/allot/internal/cli/client"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/protocol/report"
)

func newQueuesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "queues",
		Short: "Show what each queue is guaranteed, uses and waits for",
		Args:  takesNothing,
	}
	asJSON := addJSONFlag(cmd)
	partition := cmd.Flags().String("partition", "", "show only this `partition`")
	cmd.RunE = withClient(func(cmd *cobra.Command, api *client.Client, _ []string) error {
		response, err := api.ListQueues(cmd.Context(), &allotv1.ListQueuesRequest{})
		if err != nil {
			return err
		}
		queues := response.GetQueues()
		if cmd.Flags().Changed("partition") {
			queues = slices.DeleteFunc(queues, func(q *allotv1.Queue) bool { return q.GetPartition() != *partition })
			if len(queues) == 0 {
				return fmt.Errorf("there is no partition %q", *partition)
			}
		}
		if *asJSON {
			return printJSON(cmd, queuesJSON(queues))
		}
		return printQueues(cmd.OutOrStdout(), queues)
	})
	return cmd
}

type queueJSON struct {
	Path         string       `json:"path"`
	Partition    string       `json:"partition"`
	Leaf         bool         `json:"leaf"`
	Draining     bool         `json:"draining"`
	Guarantee    queueAmounts `json:"guarantee"`
	Limit        queueAmounts `json:"limit"`
	Used         queueAmounts `json:"used"`
	Borrowed     queueAmounts `json:"borrowed"`
	Waiting      queueAmounts `json:"waiting"`
	RunningTasks int64        `json:"running_tasks"`
	WaitingTasks int64        `json:"waiting_tasks"`
}

func queuesJSON(queues []*allotv1.Queue) []queueJSON {
	list := []queueJSON{}
	for _, q := range queues {
		amounts := func(a queueAmounts) queueAmounts { return a.forJSON(q.GetLimit()) }
		list = append(list, queueJSON{
			Path: q.GetPath(), Partition: q.GetPartition(), Leaf: q.GetLeaf(), Draining: q.GetDraining(),
			Guarantee: amounts(q.GetGuarantee()), Limit: amounts(q.GetLimit()), Used: amounts(q.GetUsed()),
			Borrowed: amounts(q.GetBorrowed()), Waiting: amounts(q.GetWaiting()),
			RunningTasks: q.GetRunningTasks(), WaitingTasks: q.GetWaitingTasks(),
		})
	}
	return list
}

// printQueues writes one tree for each partition.
func printQueues(out io.Writer, queues []*allotv1.Queue) error {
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
	paths := mapped(queues, (*allotv1.Queue).GetPath)
	table := report.NewTable(out, "QUEUE", "GUARANTEE", "LIMIT", "USED", "BORROWED", "RUNNING", "WAITING")
	for i, label := range treeLabels(paths) {
		q := queues[i]
		if q.GetDraining() {
			label += " (draining)"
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

// depthFirst puts each queue among its parent's others, as a draining one may not be.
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
