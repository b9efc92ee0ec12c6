package history

import (
	"maps"
	"slices"
	"strconv"

	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/sched/place"
)

// clusterEntry is all of a scenario but its jobs and groups.
type clusterEntry struct {
	Placement        place.Policy        `yaml:"placement"`
	HoldAfter        string              `yaml:"hold_after"`
	HalfLife         string              `yaml:"half_life"`
	Rules            string              `yaml:"queue_rules,omitempty"`
	Queues           []queueEntry        `yaml:"queues"`
	Mappings         lines[mappingEntry] `yaml:"queue_mappings,omitempty"`
	MappingsOverride bool                `yaml:"queue_mappings_override,omitempty"`
	MaxRunningJobs   map[string]plain    `yaml:"max_running_jobs_per_user,omitempty"`
	Nodes            lines[nodeEntry]    `yaml:"nodes"`
}

type mappingEntry struct {
	User      string `yaml:"user,omitempty"`
	Group     string `yaml:"group,omitempty"`
	Job       string `yaml:"job,omitempty"`
	Queue     string `yaml:"queue,omitempty"`
	Default   string `yaml:"default,omitempty"`
	Refuse    bool   `yaml:"refuse,omitempty"`
	Create    *bool  `yaml:"create,omitempty"`
	Otherwise string `yaml:"otherwise,omitempty"`
}

func describeMapping(m queue.Mapping) mappingEntry {
	entry := mappingEntry{User: m.User, Group: m.Group, Job: m.JobName, Queue: m.Queue, Default: m.Default, Refuse: m.Refuse}
	if m.NoCreate {
		entry.Create = new(false)
	}
	if m.Otherwise != queue.ToDefault {
		entry.Otherwise = queue.Fallbacks[m.Otherwise]
	}
	return entry
}

type nodeEntry struct {
	Name      string            `yaml:"name"`
	Count     int               `yaml:"count,omitempty"`
	Resources map[string]plain  `yaml:"resources"`
	GPUModel  texts             `yaml:"gpu_model,omitempty"`
	GPUMemory texts             `yaml:"gpu_memory,omitempty"`
	Partition string            `yaml:"partition,omitempty"`
	Labels    map[string]string `yaml:"labels,omitempty"`
	Users     []string          `yaml:"users,omitempty"`
}

type queueEntry struct {
	Name              string                    `yaml:"name,omitempty"`
	Allotment         allotmentEntry            `yaml:",inline"`
	Partitions        map[string]allotmentEntry `yaml:"partitions,omitempty"`
	AllowedPartitions *[]string                 `yaml:"allowed_partitions,omitempty,flow"`
	DefaultPartition  *string                   `yaml:"default_partition,omitempty"`
	UserWeights       *map[string]plain         `yaml:"user_weights,omitempty,flow"`
	Policy            map[string]plain          `yaml:",inline"`
	Queues            []queueEntry              `yaml:"queues,omitempty"`
	Template          *queueEntry               `yaml:"template,omitempty"`
	ParentTemplate    *queueEntry               `yaml:"parent_template,omitempty"`
	MaxQueues         int                       `yaml:"max_queues,omitempty"`
}

type allotmentEntry struct {
	Capacity string `yaml:"capacity,omitempty"`
	Limit    string `yaml:"limit,omitempty"`
}

func describeCluster(settings sched.Config, nodes []state.NodeSpec, private bool) clusterEntry {
	options := settings.Queues.Options()
	c := clusterEntry{Placement: settings.Placement, HoldAfter: job.FormatDuration(settings.HoldAfter), MaxRunningJobs: map[string]plain{}}
	if settings.HoldAfter == sched.NoHolds {
		c.HoldAfter = "never"
	}
	c.HalfLife = "off"
	if settings.HalfLife > 0 {
		c.HalfLife = job.FormatDuration(settings.HalfLife)
	}
	present := resource.Vector{}
	for _, name := range settings.Queues.Resources() {
		present.Add(name, 1)
	}
	for _, node := range nodes {
		if node.Pool == "" {
			c.Nodes = append(c.Nodes, describeNode(node))
			maps.Copy(present, node.Capacity.Vector())
		}
	}
	for _, p := range settings.Pools {
		if p.MaxWorkers > 0 {
			entry := describeNode(state.NodeSpec{Name: p.Name, Partition: p.Partition, Labels: p.Labels, Users: p.Users, Capacity: p.Worker})
			entry.Count = p.MaxWorkers
			c.Nodes = append(c.Nodes, entry)
			maps.Copy(present, p.Worker.Vector())
		}
	}
	root := describeQueue(settings.Queues.Queues[0], queue.Policy{Order: queue.Fair}, present.Names())
	root.Allotment, c.Queues = allotmentEntry{}, root.Queues
	if len(root.Policy) > 0 || root.AllowedPartitions != nil || root.DefaultPartition != nil || root.UserWeights != nil ||
		root.Template != nil || c.Queues[0].Name == queue.RootName {
		c.Queues = []queueEntry{root}
	}
	if options.Rules != queue.Native {
		c.Rules = config.QueueRules[options.Rules]
	}
	for user, most := range options.MaxRunningJobs {
		c.MaxRunningJobs[user] = limit(most, strconv.Itoa)
	}
	if private {
		c.MappingsOverride = options.MappingsOverride
		for _, m := range options.Mappings {
			c.Mappings = append(c.Mappings, describeMapping(m))
		}
	}
	return c
}

func describeNode(node state.NodeSpec) nodeEntry {
	entry := nodeEntry{Name: node.Name, Partition: node.Partition, Labels: node.Labels, Users: node.Users}
	entry.Resources = map[string]plain{string(resource.CPUs): "0", string(resource.Memory): "0"}
	for name, amount := range node.Capacity.Vector() {
		entry.Resources[string(name)] = plain(name.Format(amount))
	}
	var models []string
	var sizes []resource.MiB
	for _, d := range node.Capacity.Devices {
		if d.Name == resource.GPU {
			models, sizes = append(models, d.Model), append(sizes, d.Memory)
		}
	}
	if len(models) > 0 && slices.Max(models) != "" {
		entry.GPUModel = formatAll(models, func(model string) string { return model })
	}
	if len(sizes) > 0 && slices.Max(sizes) > 0 {
		entry.GPUMemory = formatAll(sizes, resource.MiB.String)
	}
	return entry
}

// describeQueue returns the entry of a queue and those below it, without the keys that it would inherit
// anyway.
func describeQueue(q *queue.Queue, inherited queue.Policy, resources []resource.Name) queueEntry {
	spec := q.Division()
	allotment := func(a queue.Allotment) allotmentEntry {
		return allotmentEntry{formatVector(a.Capacity, resources), formatVector(a.Limit, resources)}
	}
	inherited.MaxRunningJobs, inherited.Priority = 0, 0
	entry := queueEntry{
		Name: q.Name, Allotment: allotment(queue.Allotment{Capacity: spec.Capacity, Limit: spec.Limit}),
		Partitions: map[string]allotmentEntry{}, Policy: describePolicy(q.Policy),
	}
	for key, value := range describePolicy(inherited) {
		if entry.Policy[key] == value {
			delete(entry.Policy, key)
		}
	}
	for name, a := range spec.Partitions {
		entry.Partitions[name] = allotment(a)
	}
	if spec.AllowedPartitions != nil {
		entry.AllowedPartitions = &spec.AllowedPartitions
	}
	if q.DefaultPartition != inherited.DefaultPartition {
		entry.DefaultPartition = &q.DefaultPartition
	}
	if !maps.Equal(q.UserWeights, inherited.UserWeights) {
		weights := map[string]plain{}
		for user, weight := range q.UserWeights {
			weights[user] = plain(weight.String())
		}
		entry.UserWeights = &weights
	}
	for _, child := range q.Children {
		if !child.Created {
			entry.Queues = append(entry.Queues, describeQueue(child, q.Policy, resources))
		}
	}
	template := func(template *queue.Queue) *queueEntry {
		if template == nil {
			return nil
		}
		described := describeQueue(template, q.Policy, resources)
		described.Name = ""
		return &described
	}
	leaf, parent := q.Templates()
	entry.Template, entry.ParentTemplate, entry.MaxQueues = template(leaf), template(parent), q.MaxCreated
	return entry
}

// formatVector returns a vector's text. A term for all other resources becomes a term for each, unless
// it is a share that stands alone.
func formatVector(v queue.Vector, resources []resource.Name) string {
	if len(v) == 0 {
		return ""
	}
	if term, ok := v[queue.Others]; ok && (len(v) > 1 || term.Kind == queue.Absolute) {
		each := queue.Vector{}
		for _, name := range resources {
			each[name], _ = v.Term(name)
		}
		v = each
	}
	return v.String()
}

func describePolicy(p queue.Policy) map[string]plain {
	maxPriority := plain("none")
	if p.MaxPriority != nil {
		maxPriority = plain(strconv.Itoa(int(*p.MaxPriority)))
	}
	return map[string]plain{
		"order":               plain(p.Order),
		"preempt_by_priority": plain(strconv.FormatBool(p.PreemptByPriority)),
		"disable_preemption":  plain(strconv.FormatBool(p.DisablePreemption)),
		"default_priority":    plain(strconv.Itoa(int(p.DefaultPriority))),
		"max_priority":        maxPriority,
		"priority":            plain(strconv.Itoa(int(p.Priority))),
		"default_time":        limit(p.DefaultTime, job.FormatDuration),
		"max_time":            limit(p.MaxTime, job.FormatDuration),
		"rebalance_after":     limit(p.RebalanceAfter, job.FormatDuration),
		"idle_timeout":        limit(p.IdleTimeout, job.FormatDuration),
		"user_limit":          amounts(p.UserLimit),
		"max_task":            amounts(p.MaxTask),
		"max_jobs":            limit(p.MaxJobs, strconv.Itoa),
		"max_jobs_per_user":   limit(p.MaxJobsPerUser, strconv.Itoa),
		"max_running_jobs":    limit(p.MaxRunningJobs, strconv.Itoa),
		"min_user_percent":    limit(p.MinUserPercent, strconv.Itoa),
		"user_limit_factor":   limit(p.UserLimitFactor, resource.Amount.String),
		"max_grace":           limit(p.MaxGrace, job.FormatDuration),
		"lifetime":            limit(p.Lifetime, job.FormatDuration),
	}
}

func amounts(most resource.Vector) plain {
	if len(most) == 0 {
		return "none"
	}
	return plain(queue.Amounts(most).String())
}

func limit[T ~int | ~int64](most T, format func(T) string) plain {
	if most == 0 {
		return "none"
	}
	return plain(format(most))
}
