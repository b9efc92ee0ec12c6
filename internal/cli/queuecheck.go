package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/report"
)

func newQueueCommand() *cobra.Command {
	return newParentCommand("queue", "Check a file of queues", newQueueCheckCommand())
}

func newQueueCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "Show what each queue in a file would get, and what looks wrong",
		Long: `Show what each queue in a file would get, and what looks wrong.

FILE is a capacity-scheduler.xml, a server file or a queue file. Without
--cluster the amounts are those of the running server's nodes, if there is one.`,
		Example: "  allot queue check capacity-scheduler.xml --cluster cpus=256,memory=1Ti,gpu=32",
		Args:    takes("the file to check", 1),
	}
	asJSON := addJSONFlag(cmd)
	cluster := cmd.Flags().StringSlice("cluster", nil, "what the partition holds, as `NAME=AMOUNT,...`")
	partition := cmd.Flags().String("partition", "", "divide this `partition`, not the nodes that name none")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		queues, err := config.LoadQueues(args[0])
		if err != nil {
			return err
		}
		var total resource.Vector
		if cmd.Flags().Changed("cluster") {
			total, err = parseCluster(*cluster)
			if err != nil {
				return fmt.Errorf("--cluster: %w", err)
			}
		} else if total, err = liveTotal(cmd.Context(), *partition); err != nil {
			note(cmd, "%s; give --cluster to see amounts", describe(err))
		}
		check := newQueueCheck(queues, *partition, total)
		if *asJSON {
			return printJSON(cmd, check.forJSON())
		}
		err = check.print(cmd.OutOrStdout())
		warn(cmd, mapped(check.warnings, report.Text))
		return err
	}
	return cmd
}

func parseCluster(items []string) (resource.Vector, error) {
	total := resource.Vector{}
	for _, item := range items {
		written, value, _ := strings.Cut(item, "=")
		name, err := queue.ParseResource(written)
		if err != nil {
			return nil, err
		}
		term, err := queue.ParseTerm(name, value)
		if err == nil && strings.EqualFold(strings.TrimSpace(written), string(resource.Memory)) {
			_, err = resource.ParseMiB(value) // only memory-mb has a unit in its name
		}
		if _, repeated := total[name]; err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		} else if repeated || term.Kind != queue.Absolute {
			return nil, fmt.Errorf("give %s once, as an amount", name)
		}
		total[name] = term.Value
	}
	if len(total) == 0 {
		return nil, errors.New("write, for example, cpus=256,memory=1Ti,gpu=32")
	}
	return total, nil
}

// liveTotal returns what a partition of the running server holds.
func liveTotal(ctx context.Context, partition string) (resource.Vector, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	api, err := dial()
	if err != nil {
		return nil, err
	}
	response, err := api.ListQueues(ctx, &allotv1.ListQueuesRequest{})
	if errors.Is(err, client.ErrNoServer) {
		return nil, client.ErrNoServer
	} else if err != nil {
		return nil, err
	}
	total := resource.Vector{}
	for _, q := range response.GetQueues() {
		if q.GetPath() != queue.RootName || q.GetPartition() != partition {
			continue
		}
		for name, amount := range q.GetLimit() {
			if name != string(resource.Memory) {
				amount *= float64(resource.One)
			}
			total.Add(resource.Name(name), resource.Amount(amount+0.5))
		}
	}
	if len(total) == 0 {
		return nil, errors.New("the server has no nodes in this partition")
	}
	return total, nil
}

// queueCheck is a tree as it would divide one partition.
type queueCheck struct {
	tree      *queue.Tree
	partition string
	shares    []queue.Share // nil if the partition's size is not known
	warnings  []string
}

func newQueueCheck(queues config.Queues, partition string, total resource.Vector) queueCheck {
	check := queueCheck{tree: queues.Tree, partition: partition, warnings: append([]string{}, queues.Warnings...)}
	if total != nil {
		check.shares = queues.Tree.Divide(partition, total)
		check.warnings = append(check.warnings, queues.WarningsFor(partition, total)...)
	}
	if !slices.ContainsFunc(check.tree.Queues[1:], func(q *queue.Queue) bool { return check.tree.MayUse(q, partition) }) {
		check.warnings = append(check.warnings, fmt.Sprintf("no queue may use the partition %q", partition))
	}
	return check
}

type (
	queueCheckJSON struct {
		Queues     map[string]checkedQueueJSON `json:"queues"`
		Partitions []string                    `json:"partitions,omitempty"`
		Warnings   []string                    `json:"warnings"`
	}
	checkedQueueJSON struct {
		Capacity  map[string]termJSON `json:"capacity"`
		Guarantee queueAmounts        `json:"guarantee,omitempty"`
		Limit     queueAmounts        `json:"limit,omitempty"`
		Settings  []string            `json:"settings,omitempty"`
	}
	termJSON struct {
		Type  string  `json:"type"`
		Value float64 `json:"value"`
	}
)

func (c queueCheck) forJSON() queueCheckJSON {
	names := c.tree.Resources()
	if c.shares != nil {
		names = slices.AppendSeq(names, maps.Keys(c.shares[0].Limit))
	}
	all := queueAmounts{}
	for _, name := range names {
		all[string(name)] = 0
	}
	result := queueCheckJSON{map[string]checkedQueueJSON{}, c.tree.Partitions(), c.warnings}
	for _, q := range c.tree.Queues {
		entry := checkedQueueJSON{Capacity: map[string]termJSON{}, Settings: queueSettings(q)}
		if capacity := c.tree.Allotment(q, c.partition).Capacity; len(capacity) > 0 {
			for _, name := range names {
				term, _ := capacity.Term(name)
				value := term.Value.Float()
				if term.Kind == queue.Absolute {
					value = amountNumber(name, term.Value)
				}
				entry.Capacity[jsonResourceName(name)] = termJSON{term.Kind.String(), value}
			}
			// A vector's own name for it, since a percentage or a weight is not in MiB.
			entry.Capacity[string(resource.Memory)] = entry.Capacity[jsonResourceName(resource.Memory)]
		}
		if c.shares != nil {
			entry.Guarantee = newQueueAmounts(c.shares[q.Index].Guarantee).forJSON(all)
			entry.Limit = newQueueAmounts(c.shares[q.Index].Limit).forJSON(all)
		}
		result.Queues[q.Path] = entry
	}
	return result
}

func (c queueCheck) print(out io.Writer) error {
	paths := mapped(c.tree.Queues, func(q *queue.Queue) string { return q.Path })
	table := report.NewTable(out, "QUEUE", "CAPACITY", "LIMIT", "SETTINGS")
	if c.shares != nil {
		table = report.NewTable(out, "QUEUE", "CAPACITY", "GUARANTEE", "LIMIT", "SETTINGS")
	}
	for i, label := range treeLabels(paths) {
		q := c.tree.Queues[i]
		asked := c.tree.Allotment(q, c.partition)
		amounts := []string{vectorCell(asked.Limit)}
		if c.shares != nil {
			amounts = []string{newQueueAmounts(c.shares[i].Guarantee).String(), newQueueAmounts(c.shares[i].Limit).String()}
		}
		table.Row(slices.Concat([]string{label, vectorCell(asked.Capacity)}, amounts, []string{strings.Join(queueSettings(q), ", ")})...)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if slices.ContainsFunc(c.tree.Queues, func(q *queue.Queue) bool { return q.IsLeaf() && q.UserLimitFactor == resource.One }) {
		fmt.Fprintln(out, "\nWith user_limit_factor=1, which is YARN's default, one user alone cannot borrow beyond the guarantee.")
	}
	if named := c.tree.Partitions(); len(named) > 0 && c.partition == "" {
		fmt.Fprintf(out, "\nSee the other partitions with --partition: %s\n", report.Text(strings.Join(named, ", ")))
	}
	return nil
}

func vectorCell(v queue.Vector) string {
	if len(v) == 0 {
		return "-"
	}
	return v.String()
}

// queueSettings lists how q differs from a queue without settings, by the keys of a server file.
func queueSettings(q *queue.Queue) []string {
	var settings []string
	add := func(set bool, setting string) {
		if set {
			settings = append(settings, setting)
		}
	}
	count := func(key string, n int) { add(n != 0, fmt.Sprintf("%s=%d", key, n)) }
	add(q.Stopped, "stopped")
	count("max_running_jobs", q.MaxRunningJobs)
	if !q.IsLeaf() {
		return settings
	}
	add(q.Order != queue.Fair, string(q.Order))
	add(q.PreemptByPriority, "preempt_by_priority")
	add(q.DisablePreemption, "disable_preemption")
	add(q.UserLimitFactor != 0, "user_limit_factor="+q.UserLimitFactor.String())
	count("min_user_percent", q.MinUserPercent)
	count("max_jobs", q.MaxJobs)
	count("max_jobs_per_user", q.MaxJobsPerUser)
	count("default_priority", int(q.DefaultPriority))
	add(q.DefaultPartition != "", "default_partition="+q.DefaultPartition)
	add(q.MaxGrace != 0, "max_grace="+job.FormatDuration(q.MaxGrace))
	add(q.Lifetime != 0, "lifetime="+job.FormatDuration(q.Lifetime))
	return settings
}
