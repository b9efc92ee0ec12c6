package config

import (
	"math"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
)

// table lists the keys of a queue, bound to spec.
func (r *queueReader) table(spec *queue.Spec) yamlkeys.Table {
	return yamlkeys.Table{
		yamlkeys.Into("name", &spec.Name, yamlkeys.Value.Word),
		yamlkeys.Into("capacity", &spec.Capacity, r.vector),
		yamlkeys.Into("limit", &spec.Limit, r.vector),
		{Name: "queues"}, {Name: "template"}, {Name: "parent_template"},
		{Name: "max_queues", Read: func(v yamlkeys.Value) { spec.MaxCreated = v.Integer(1, queue.MaxQueues) }},
		{Name: "partitions", Read: func(v yamlkeys.Value) { spec.Partitions = yamlkeys.Map(v, r.allotment) }},
		{Name: "allowed_partitions", Read: func(v yamlkeys.Value) { spec.AllowedPartitions = append([]string{}, v.Words()...) }},
		yamlkeys.Into("default_partition", &spec.DefaultPartition, yamlkeys.Value.Verbatim),
		yamlkeys.Parsed("state", &spec.Stopped, parseStopped),
		{Name: "submitters", Read: func(v yamlkeys.Value) { spec.Submitters = new(readACL(v)) }},
		yamlkeys.Into("admins", &spec.Admins, readACL),
		yamlkeys.Parsed("order", &spec.Order, parseOrder),
		yamlkeys.Into("preempt_by_priority", &spec.PreemptByPriority, yamlkeys.Value.Boolean),
		yamlkeys.Into("disable_preemption", &spec.DisablePreemption, yamlkeys.Value.Boolean),
		yamlkeys.Into("priority", &spec.Priority, readPriority),
		yamlkeys.Into("default_priority", &spec.DefaultPriority, readPriority),
		yamlkeys.Into("max_priority", &spec.MaxPriority, readMaxPriority),
		yamlkeys.Into("default_time", &spec.DefaultTime, positiveOrNone(job.ParseDuration)),
		yamlkeys.Into("max_time", &spec.MaxTime, positiveOrNone(job.ParseDuration)),
		yamlkeys.Into("rebalance_after", &spec.RebalanceAfter, positiveOrNone(job.ParseDuration)),
		yamlkeys.Into("idle_timeout", &spec.IdleTimeout, positiveOrNone(job.ParseDuration)),
		yamlkeys.Into("max_task", &spec.MaxTask, r.amounts),
		yamlkeys.Into("user_limit", &spec.UserLimit, r.amounts),
		yamlkeys.Into("user_weights", &spec.UserWeights, readUserWeights),
		yamlkeys.Into("max_grace", &spec.MaxGrace, positiveOrNone(parseMaxGrace)),
		yamlkeys.Into("lifetime", &spec.Lifetime, positiveOrNone(job.ParseDuration)),
		yamlkeys.Into("max_jobs", &spec.MaxJobs, readJobLimit),
		yamlkeys.Into("max_jobs_per_user", &spec.MaxJobsPerUser, readJobLimit),
		yamlkeys.Into("max_running_jobs", &spec.MaxRunningJobs, readJobLimit),
		yamlkeys.Into("user_limit_factor", &spec.UserLimitFactor, positiveOrNone(resource.ParseAmount)),
		{Name: "min_user_percent", Read: func(v yamlkeys.Value) { spec.MinUserPercent = countOrNone(v, 100) }},
	}
}

var (
	queueKeys = new(queueReader).table(&queue.Spec{}).Keys().
			Refusing("is written limit here", "maximum-capacity", "max_capacity", "max").
			Refusing("is written capacity here", "guarantee", "weight", "quota").
			Refusing("is written queues here", "children").
			Refusing("is a key of the server file, the same for all queues", "half_life")

	parseStopped = yamlkeys.Choice(map[string]bool{"running": false, "stopped": true}, "write running or stopped")
	parseOrder   = yamlkeys.Choice(map[string]queue.Order{"fair": queue.Fair, "fifo": queue.FIFO}, "%q is neither fair nor fifo")
)

// queueReader reads one tree of queues.
type queueReader struct {
	warnings []string
	count    int
}

// root returns the root queue, whose children are those in list. If the list holds only a queue named
// root, that is the root itself, so that a file can give settings to all queues.
func (r *queueReader) root(list yamlkeys.Value) queue.Spec {
	root := queue.Spec{Where: list.Where(), Children: r.queues(list, queue.Policy{}, 0)}
	if len(root.Children) != 1 || root.Children[0].Name != queue.RootName {
		return root
	}
	root = root.Children[0]
	if len(root.Capacity) > 0 && root.Capacity.String() != "100%" || len(root.Limit) > 0 || len(root.Partitions) > 0 {
		list.Failf("root has all of every partition: give a capacity, a limit or partitions to the queues below it")
	}
	return root
}

func (r *queueReader) queues(list yamlkeys.Value, inherited queue.Policy, depth int) []queue.Spec {
	var specs []queue.Spec
	for _, item := range list.List() {
		// Stop just past the limits. The margin leaves room for the root, and lets queue.New report which
		// limit was passed.
		r.count++
		if r.count > queue.MaxQueues+2 || depth > queue.MaxDepth+1 {
			break
		}
		specs = append(specs, r.queue(item, inherited, depth))
	}
	return specs
}

func (r *queueReader) queue(v yamlkeys.Value, inherited queue.Policy, depth int) queue.Spec {
	spec := queue.Spec{Policy: inherited, Where: v.Where()}
	spec.MaxRunningJobs = 0 // not inherited: the parent's limit already covers this queue
	spec.Priority = 0       // nor is this: it ranks a queue among its siblings
	var given yamlkeys.Fields
	if v.Node.Kind == yaml.ScalarNode {
		spec.Name = v.Word()
	} else {
		given = v.Fields(queueKeys)
	}
	r.table(&spec).Read(given)
	boundDefaults(&spec.Policy, given)
	if children, ok := given.Get("queues"); ok {
		spec.Children = r.queues(children, spec.Policy, depth+1)
	}
	spec.Template, spec.ParentTemplate = r.template(given, "template", spec.Policy, depth), r.template(given, "parent_template", spec.Policy, depth)
	if field, ok := given.Get("max_queues"); ok && spec.Template == nil {
		field.Failf("max_queues bounds the queues that are created on demand, which takes a template beside it")
	}
	if field, ok := given.Get("rebalance_after"); ok && spec.RebalanceAfter > 0 && !hasFairLeaf(spec) {
		field.Failf("rebalance_after evens out users, which takes order: fair, and here the order is fifo")
	}
	if isLeaf(spec) && spec.Order == queue.FIFO {
		spec.RebalanceAfter = 0 // its parent's is meant for the fair leaves
	}
	return spec
}

// template reads what the queues that are created on demand are like, or returns nil.
func (r *queueReader) template(given yamlkeys.Fields, key string, inherited queue.Policy, depth int) *queue.Spec {
	field, ok := given.Get(key)
	if !ok || depth > queue.MaxDepth+1 {
		return nil
	}
	spec := r.queue(field, inherited, depth+1)
	if spec.Name != "" {
		field.Failf("%s has a queue's keys without its name, such as {capacity: 1w}", key)
	}
	return &spec
}

// boundDefaults refuses a default that a queue gives above its maximum. One that it only inherits is
// lowered to that maximum.
func boundDefaults(p *queue.Policy, given yamlkeys.Fields) {
	if p.MaxTime > 0 && p.DefaultTime > p.MaxTime {
		if field, ok := given.Get("default_time"); ok {
			field.Failf("default_time is %s, which is above the queue's max_time, %s", job.FormatDuration(p.DefaultTime), job.FormatDuration(p.MaxTime))
		}
		p.DefaultTime = p.MaxTime
	}
	if p.MaxPriority != nil && p.DefaultPriority > *p.MaxPriority {
		if field, ok := given.Get("default_priority"); ok {
			field.Failf("default_priority is %d, which is above the queue's max_priority, %d", p.DefaultPriority, *p.MaxPriority)
		}
		p.DefaultPriority = *p.MaxPriority
	}
}

func isLeaf(spec queue.Spec) bool { return len(spec.Children) == 0 && spec.Template == nil }

func hasFairLeaf(spec queue.Spec) bool {
	return isLeaf(spec) && spec.Order != queue.FIFO || slices.ContainsFunc(spec.Children, hasFairLeaf) ||
		spec.Template != nil && hasFairLeaf(*spec.Template)
}

func readPriority(v yamlkeys.Value) int32 { return int32(v.Integer(math.MinInt32, math.MaxInt32)) }

func readMaxPriority(v yamlkeys.Value) *int32 {
	if isNone(v) {
		return nil
	}
	return new(readPriority(v))
}

func readUserWeights(v yamlkeys.Value) map[string]resource.Amount {
	if isNone(v) {
		return nil
	}
	weights := yamlkeys.Map(v, func(weight yamlkeys.Value) resource.Amount { return yamlkeys.Parse(weight, resource.ParseAmount) })
	if len(weights) == 0 {
		return nil
	}
	return weights
}

func parseMaxGrace(text string) (time.Duration, error) {
	grace, err := job.ParseDuration(text)
	return max(grace, time.Millisecond), err // a Policy takes zero for no limit
}

// allotment reads what a queue has of one partition.
func (r *queueReader) allotment(v yamlkeys.Value) (a queue.Allotment) {
	table := yamlkeys.Table{yamlkeys.Into("capacity", &a.Capacity, r.vector), yamlkeys.Into("limit", &a.Limit, r.vector)}
	table.Read(v.Fields(table.Keys()))
	return a
}

var bareMemoryPattern = lazy.Regexp(`(?i)[\[,]\s*memory\s*=\s*([\d.]*[1-9][\d.]*)\s*[,\]]`)

// vector reads a capacity or a limit. YAML takes [gpu=4] without quotes for a
// list, so that and {gpu: 4} mean the same as the text.
func (r *queueReader) vector(v yamlkeys.Value) queue.Vector {
	var text string
	if v.Node.Kind == yaml.ScalarNode {
		text = v.Word()
	} else {
		text = "[" + strings.Join(vectorItems(v), ", ") + "]"
	}
	if text == "" {
		return nil
	}
	vector, err := queue.ParseVector(text)
	v.Fail(err)
	if v.Key == "limit" && vector.Has(queue.Weight) {
		v.Failf("a limit is an amount or a percentage, not a weight")
	}
	if bare := bareMemoryPattern().FindStringSubmatch(text); bare != nil && len(r.warnings) < queue.MaxWarnings {
		r.warnings = append(r.warnings, v.Sprintf("memory=%s has no unit, and is read as %[1]sMi", bare[1]))
	}
	return vector
}

// amounts reads a vector that has neither percentages nor weights, or none.
func (r *queueReader) amounts(v yamlkeys.Value) resource.Vector {
	if isNone(v) {
		return nil
	}
	amounts := resource.Vector{}
	for name, term := range r.vector(v) {
		if term.Kind != queue.Absolute {
			v.Failf("%s takes resources with their amounts, such as [gpu=4, memory=64Gi]", v.Key)
			break
		}
		amounts[name] = term.Value
	}
	return amounts
}

func vectorItems(v yamlkeys.Value) []string {
	var items []string
	for _, item := range v.Items() {
		if item.Node.Kind != yaml.MappingNode {
			items = append(items, item.Word())
			continue
		}
		for _, entry := range item.Entries() {
			items = append(items, entry.Key+"="+entry.Word())
		}
	}
	return items
}

func readACL(v yamlkeys.Value) queue.ACL { return queue.ParseACL(v.Names()) }

// isNone reports whether v lifts a limit that its queue would inherit.
func isNone(v yamlkeys.Value) bool { return strings.EqualFold(v.Node.Value, "none") }

func countOrNone(v yamlkeys.Value, most int) int {
	if isNone(v) {
		return 0
	}
	return v.Integer(1, most)
}

func readJobLimit(v yamlkeys.Value) int { return countOrNone(v, math.MaxInt32) }

// positiveOrNone returns a reader of a limit above zero. It reads none as zero.
func positiveOrNone[T ~int64](parse func(string) (T, error)) func(yamlkeys.Value) T {
	return func(v yamlkeys.Value) T {
		if isNone(v) {
			return 0
		}
		return yamlkeys.Parse(v, yamlkeys.AtLeast(parse, 1, "it must be above 0: write none for no limit"))
	}
}
