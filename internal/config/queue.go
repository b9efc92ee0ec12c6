package config

import (
	"errors"
	"math"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
)

var (
	allotmentKeys = newKeySet("capacity", "limit")
	queueKeys     = newKeySet("name", "capacity", "limit", "queues",
		"partitions", "allowed_partitions", "default_partition", "state", "submitters", "admins",
		"order", "preempt_by_priority", "disable_preemption", "default_priority", "max_grace", "lifetime",
		"max_jobs", "max_jobs_per_user", "max_running_jobs", "user_limit_factor", "min_user_percent").
		refusing("is written limit here", "maximum-capacity", "max_capacity", "max").
		refusing("is written capacity here", "guarantee", "weight", "quota").
		refusing("is written queues here", "children")
)

// queueReader reads one tree of queues.
type queueReader struct {
	warnings []string
	count    int
}

// root returns the queue above those in list. A lone queue named root is that
// queue itself, so that a file can give settings to all.
func (r *queueReader) root(list value) queue.Spec {
	root := queue.Spec{Where: list.where(), Children: r.queues(list, queue.Policy{}, 0)}
	if len(root.Children) != 1 || root.Children[0].Name != queue.RootName {
		return root
	}
	root = root.Children[0]
	if len(root.Capacity) > 0 && root.Capacity.String() != "100%" || len(root.Limit) > 0 || len(root.Partitions) > 0 {
		list.failf("root has all of every partition: give a capacity, a limit or partitions to the queues below it")
	}
	return root
}

func (r *queueReader) queues(list value, inherited queue.Policy, depth int) []queue.Spec {
	var specs []queue.Spec
	for _, item := range list.list() {
		// One more of each leaves room for the root, and lets queue.New name the limit.
		r.count++
		if r.count > queue.MaxQueues+2 || depth > queue.MaxDepth+1 {
			break
		}
		specs = append(specs, r.queue(item, inherited, depth))
	}
	return specs
}

func (r *queueReader) queue(v value, inherited queue.Policy, depth int) queue.Spec {
	spec := queue.Spec{Policy: inherited, Where: v.where()}
	spec.MaxRunningJobs = 0 // the parent's covers this queue already
	if v.node.Kind == yaml.ScalarNode {
		spec.Name = v.word()
		return spec
	}
	all := v.fields(queueKeys)
	for _, field := range all {
		switch field.key {
		case "name":
			spec.Name = field.word()
		case "capacity":
			spec.Capacity = r.vector(field)
		case "limit":
			spec.Limit = r.vector(field)
		case "partitions":
			spec.Partitions = r.partitions(field)
		case "allowed_partitions":
			spec.AllowedPartitions = append([]string{}, field.words()...)
		case "state":
			spec.Stopped = parsed(field, parseStopped)
		case "submitters":
			spec.Submitters = new(readACL(field))
		case "admins":
			spec.Admins = readACL(field)
		default:
			readQueuePolicy(field, &spec.Policy)
		}
	}
	if children, ok := all.get("queues"); ok {
		spec.Children = r.queues(children, spec.Policy, depth+1)
	}
	return spec
}

func readQueuePolicy(field value, policy *queue.Policy) {
	switch field.key {
	case "order":
		policy.Order = parsed(field, queue.ParseOrder)
	case "preempt_by_priority":
		policy.PreemptByPriority = field.boolean()
	case "disable_preemption":
		policy.DisablePreemption = field.boolean()
	case "default_priority":
		policy.DefaultPriority = int32(field.integer(math.MinInt32, math.MaxInt32))
	case "default_partition":
		policy.DefaultPartition, _ = field.text()
	case "max_jobs":
		policy.MaxJobs = field.countOrNone(math.MaxInt32)
	case "max_jobs_per_user":
		policy.MaxJobsPerUser = field.countOrNone(math.MaxInt32)
	case "max_running_jobs":
		policy.MaxRunningJobs = field.countOrNone(math.MaxInt32)
	case "min_user_percent":
		policy.MinUserPercent = field.countOrNone(100)
	case "user_limit_factor":
		policy.UserLimitFactor = positiveOrNone(field, resource.ParseAmount)
	case "lifetime":
		policy.Lifetime = positiveOrNone(field, job.ParseDuration)
	case "max_grace":
		policy.MaxGrace = positiveOrNone(field, func(text string) (time.Duration, error) {
			grace, err := job.ParseDuration(text)
			return max(grace, time.Millisecond), err // a Policy takes zero for no limit
		})
	}
}

func (r *queueReader) partitions(v value) map[string]queue.Allotment {
	partitions := map[string]queue.Allotment{}
	for _, partition := range v.entries() {
		var a queue.Allotment
		for _, field := range partition.fields(allotmentKeys) {
			if field.key == "capacity" {
				a.Capacity = r.vector(field)
			} else {
				a.Limit = r.vector(field)
			}
		}
		partitions[partition.key] = a
	}
	return partitions
}

var bareMemoryPattern = lazy.Regexp(`(?i)[\[,]\s*memory\s*=\s*([\d.]*[1-9][\d.]*)\s*[,\]]`)

// vector reads a capacity or a limit. YAML takes [gpu=4] without quotes for a
// list, so that and {gpu: 4} mean the same as the text.
func (r *queueReader) vector(v value) queue.Vector {
	var text string
	if v.node.Kind == yaml.ScalarNode {
		text = v.word()
	} else {
		text = "[" + strings.Join(vectorItems(v), ", ") + "]"
	}
	if text == "" {
		return nil
	}
	vector, err := queue.ParseVector(text)
	v.fail(err)
	if v.key == "limit" && vector.Has(queue.Weight) {
		v.failf("a limit is an amount or a percentage, not a weight")
	}
	if bare := bareMemoryPattern().FindStringSubmatch(text); bare != nil && len(r.warnings) < queue.MaxWarnings {
		r.warnings = append(r.warnings, v.sprintf("memory=%s has no unit, and is read as %[1]sMi", bare[1]))
	}
	return vector
}

func vectorItems(v value) []string {
	var items []string
	for _, item := range v.items() {
		if item.node.Kind != yaml.MappingNode {
			items = append(items, item.word())
			continue
		}
		for _, entry := range item.entries() {
			items = append(items, entry.key+"="+entry.word())
		}
	}
	return items
}

// readACL reads a list of users, @groups and "*".
func readACL(v value) (acl queue.ACL) {
	for _, word := range v.names() {
		if group, ok := strings.CutPrefix(word, "@"); ok {
			acl.Groups = append(acl.Groups, group)
		} else {
			acl.Users = append(acl.Users, word)
		}
	}
	return acl
}

func parseStopped(text string) (bool, error) {
	stopped := strings.EqualFold(text, "stopped")
	if !stopped && !strings.EqualFold(text, "running") {
		return false, errors.New("write running or stopped")
	}
	return stopped, nil
}

// where returns "file:line".
func (v value) where() string { return strings.TrimSuffix(v.src.place(v.line), ": ") }

// isNone reports whether v lifts a limit that its queue would inherit.
func (v value) isNone() bool { return strings.EqualFold(v.node.Value, "none") }

func (v value) countOrNone(most int) int {
	if v.isNone() {
		return 0
	}
	return v.integer(1, most)
}

func positiveOrNone[T ~int64](v value, parse func(string) (T, error)) T {
	if v.isNone() {
		return 0
	}
	return parsed(v, func(text string) (T, error) {
		n, err := parse(text)
		if err == nil && n == 0 {
			err = errors.New("0 would let nothing run: write none for no limit")
		}
		return n, err
	})
}
