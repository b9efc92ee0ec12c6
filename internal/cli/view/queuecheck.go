package view

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/report"
)

// QueueCheck is the result of `queue check`: how a tree of queues would divide one partition, and what
// looks wrong.
type QueueCheck struct {
	tree      *queue.Tree
	partition string
	shares    []queue.Share // nil if the partition's size is not known
	Warnings  []string
}

// NewQueueCheck divides a partition among the queues. total is what the partition holds, or nil if that
// is not known.
func NewQueueCheck(queues config.Queues, partition string, total resource.Vector) QueueCheck {
	check := QueueCheck{tree: queues.Tree, partition: partition, Warnings: append([]string{}, queues.Warnings...)}
	if total != nil {
		check.shares = queues.Tree.Divide(partition, total)
		check.Warnings = append(check.Warnings, queues.WarningsFor(partition, total)...)
	}
	if !slices.ContainsFunc(check.tree.Queues[1:], func(q *queue.Queue) bool { return check.tree.MayUse(q, partition) }) {
		check.Warnings = append(check.Warnings, fmt.Sprintf("no queue may use the partition %q", partition))
	}
	return check
}

type (
	// QueueCheckJSON is a QueueCheck in JSON.
	QueueCheckJSON struct {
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

// ForJSON returns the check as --json prints it.
func (c QueueCheck) ForJSON() QueueCheckJSON {
	names := c.tree.Resources()
	if c.shares != nil {
		names = slices.AppendSeq(names, maps.Keys(c.shares[0].Limit))
	}
	all := queueAmounts{}
	for _, name := range names {
		all[string(name)] = 0
	}
	result := QueueCheckJSON{map[string]checkedQueueJSON{}, c.tree.Partitions(), c.Warnings}
	for _, q := range c.tree.Queues {
		entry := checkedQueueJSON{Capacity: map[string]termJSON{}, Settings: queueSettings(q)}
		if capacity := c.tree.Allotment(q, c.partition).Capacity; len(capacity) > 0 {
			for _, name := range names {
				amount, _ := capacity.Term(name)
				value := amount.Value.Float()
				if amount.Kind == queue.Absolute {
					value = amountNumber(name, amount.Value)
				}
				entry.Capacity[jsonResourceName(name)] = termJSON{amount.Kind.String(), value}
			}
			// Memory is also given under its plain name, since a percentage or a weight is not in MiB.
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

// WriteText prints the queues as a tree, without the warnings.
func (c QueueCheck) WriteText(out io.Writer) error {
	paths := Map(c.tree.Queues, func(q *queue.Queue) string { return q.Path })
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

func describeTemplate(q *queue.Queue) string {
	var settings []string
	if spec := q.Division(); len(spec.Capacity) > 0 {
		settings = append(settings, "capacity="+spec.Capacity.String())
	}
	if spec := q.Division(); len(spec.Limit) > 0 {
		settings = append(settings, "limit="+spec.Limit.String())
	}
	return "{" + strings.Join(append(settings, queueSettings(q)...), ", ") + "}"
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
	span := func(key string, d time.Duration) { add(d != 0, key+"="+job.FormatDuration(d)) }
	add(q.Stopped, "stopped")
	count("max_running_jobs", q.MaxRunningJobs)
	count("priority", int(q.Priority))
	if leaf, parent := q.Templates(); leaf != nil {
		add(true, "template="+describeTemplate(leaf))
		if parent != nil {
			add(true, "parent_template="+describeTemplate(parent))
		}
		add(q.MaxCreated != queue.DefaultMaxCreated, fmt.Sprintf("max_queues=%d", q.MaxCreated))
	}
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
	if q.MaxPriority != nil {
		add(true, fmt.Sprintf("max_priority=%d", *q.MaxPriority))
	}
	add(len(q.UserLimit) > 0, "user_limit="+queue.Amounts(q.UserLimit).String())
	add(len(q.MaxTask) > 0, "max_task="+queue.Amounts(q.MaxTask).String())
	weights := Map(slices.Sorted(maps.Keys(q.UserWeights)), func(user string) string { return user + "=" + q.UserWeights[user].String() })
	add(len(weights) > 0, "user_weights=["+strings.Join(weights, ", ")+"]")
	span("default_time", q.DefaultTime)
	span("max_time", q.MaxTime)
	span("rebalance_after", q.RebalanceAfter)
	span("idle_timeout", q.IdleTimeout)
	span("max_grace", q.MaxGrace)
	span("lifetime", q.Lifetime)
	return settings
}
