package config

import (
	"errors"
	"math"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
)

var (
	allotmentKeys = yamlkeys.NewKeySet("capacity", "limit")
	queueKeys     = yamlkeys.NewKeySet("name", "capacity", "limit", "queues",
		"partitions", "allowed_partitions", "default_partition", "state", "submitters", "admins",
		"order", "preempt_by_priority", "disable_preemption", "default_priority", "max_grace", "lifetime",
		"max_jobs", "max_jobs_per_user", "max_running_jobs", "user_limit_factor", "min_user_percent").
		Refusing("is written limit here", "maximum-capacity", "max_capacity", "max").
		Refusing("is written capacity here", "guarantee", "weight", "quota").
		Refusing("is written queues here", "children")
)

// queueReader reads one tree of queues.
type queueReader struct {
	warnings []string
	count    int
}

// root returns the queue above those in list. A lone queue named root is that
// queue itself, so that a file can give settings to all.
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
		// One more of each leaves room for the root, and lets queue.New name the limit.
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
	spec.MaxRunningJobs = 0 // the parent's covers this queue already
	if v.Node.Kind == yaml.ScalarNode {
		spec.Name = v.Word()
		return spec
	}
	all := v.Fields(queueKeys)
	for _, field := range all {
		switch field.Key {
		case "name":
			spec.Name = field.Word()
		case "capacity":
			spec.Capacity = r.vector(field)
		case "limit":
			spec.Limit = r.vector(field)
		case "partitions":
			spec.Partitions = r.partitions(field)
		case "allowed_partitions":
			spec.AllowedPartitions = append([]string{}, field.Words()...)
		case "state":
			spec.Stopped = yamlkeys.Parse(field, parseStopped)
		case "submitters":
			spec.Submitters = new(readACL(field))
		case "admins":
			spec.Admins = readACL(field)
		default:
			readQueuePolicy(field, &spec.Policy)
		}
	}
	if children, ok := all.Get("queues"); ok {
		spec.Children = r.queues(children, spec.Policy, depth+1)
	}
	return spec
}

func readQueuePolicy(field yamlkeys.Value, policy *queue.Policy) {
	switch field.Key {
	case "order":
		policy.Order = yamlkeys.Parse(field, queue.ParseOrder)
	case "preempt_by_priority":
		policy.PreemptByPriority = field.Boolean()
	case "disable_preemption":
		policy.DisablePreemption = field.Boolean()
	case "default_priority":
		policy.DefaultPriority = int32(field.Integer(math.MinInt32, math.MaxInt32))
	case "default_partition":
		policy.DefaultPartition, _ = field.Text()
	case "max_jobs":
		policy.MaxJobs = countOrNone(field, math.MaxInt32)
	case "max_jobs_per_user":
		policy.MaxJobsPerUser = countOrNone(field, math.MaxInt32)
	case "max_running_jobs":
		policy.MaxRunningJobs = countOrNone(field, math.MaxInt32)
	case "min_user_percent":
		policy.MinUserPercent = countOrNone(field, 100)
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

func (r *queueReader) partitions(v yamlkeys.Value) map[string]queue.Allotment {
	partitions := map[string]queue.Allotment{}
	for _, partition := range v.Entries() {
		var a queue.Allotment
		for _, field := range partition.Fields(allotmentKeys) {
			if field.Key == "capacity" {
				a.Capacity = r.vector(field)
			} else {
				a.Limit = r.vector(field)
			}
		}
		partitions[partition.Key] = a
	}
	return partitions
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

// readACL reads a list of users, @groups and "*".
func readACL(v yamlkeys.Value) (acl queue.ACL) {
	for _, word := range v.Names() {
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

// isNone reports whether v lifts a limit that its queue would inherit.
func isNone(v yamlkeys.Value) bool { return strings.EqualFold(v.Node.Value, "none") }

func countOrNone(v yamlkeys.Value, most int) int {
	if isNone(v) {
		return 0
	}
	return v.Integer(1, most)
}

func positiveOrNone[T ~int64](v yamlkeys.Value, parse func(string) (T, error)) T {
	if isNone(v) {
		return 0
	}
	return yamlkeys.Parse(v, func(text string) (T, error) {
		n, err := parse(text)
		if err == nil && n == 0 {
			err = errors.New("0 would let nothing run: write none for no limit")
		}
		return n, err
	})
}
