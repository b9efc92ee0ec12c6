// Package site translates between the names that each Slurm site chooses and allot's own. Partitions,
// accounts, QOS, features and GPU types become partitions, queues, labels and GPU models.
//
// A name means what the server file says, or else what has that name in allot. A function that looks one
// up returns nil if it means nothing.
package site

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"unicode"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
)

// The names of what has none in allot.
const (
	Cluster          = "allot"
	DefaultPartition = "default"
	DefaultQOS       = "normal"
)

// IsThisCluster reports whether a name of --clusters includes this one.
func IsThisCluster(name string) bool { return name == Cluster || name == "all" }

// PartitionName returns Slurm's name for one of allot's partitions.
func PartitionName(partition string) string { return cmp.Or(partition, DefaultPartition) }

// AccountName returns the account that stands for the queue with this path.
func AccountName(path string) string { return strings.TrimPrefix(path, queue.RootName+".") }

// Listed returns the names of one kind that the server file has.
func Listed(s *allotv1.GetSiteResponse, kind string) []*allotv1.SiteName {
	return slices.DeleteFunc(slices.Clone(s.GetNames()), func(n *allotv1.SiteName) bool { return n.GetKind() != kind })
}

func listed(s *allotv1.GetSiteResponse, kind, name string) *allotv1.SiteName {
	for _, n := range Listed(s, kind) {
		if strings.EqualFold(n.GetName(), name) {
			return n
		}
	}
	return nil
}

// Queue returns the leaf with this path or name or, for no name, the caller's default.
func Queue(s *allotv1.GetSiteResponse, name string) (found *allotv1.SiteQueue) {
	for _, q := range s.GetQueues() {
		switch path := strings.ToLower(q.GetPath()); {
		case name == "" && q.GetIsDefault(), name == q.GetPath(), name == AccountName(q.GetPath()):
			return q
		case found == nil && strings.HasSuffix(path, "."+strings.ToLower(name)):
			found = q
		}
	}
	return cmp.Or(found, createdQueue(s, name))
}

// createdQueue returns the leaf that a path would create on demand. A bare name creates none, or else any
// other site's partition or QOS would.
func createdQueue(s *allotv1.GetSiteResponse, path string) *allotv1.SiteQueue {
	parts := strings.Split(AccountName(path), ".")
	fits := func(pattern, part string) bool { return pattern == part || pattern == queue.TemplateName }
	for _, q := range s.GetQueues() {
		if strings.Contains(path, ".") && slices.EqualFunc(strings.Split(AccountName(q.GetPath()), "."), parts, fits) {
			return &allotv1.SiteQueue{Path: queue.RootName + "." + AccountName(path), DefaultPartition: q.GetDefaultPartition()}
		}
	}
	return nil
}

func asQueue(s *allotv1.GetSiteResponse, name string) *allotv1.SiteName {
	q := Queue(s, name)
	switch {
	case q == nil:
		return nil
	case strings.HasSuffix(q.GetPath(), "."+name) && !q.GetIsDefault():
		return &allotv1.SiteName{Queue: name} // the server refuses it if several leaves have that name
	}
	return &allotv1.SiteName{Queue: q.GetPath()}
}

// Account looks up an account, which is a queue.
func Account(s *allotv1.GetSiteResponse, name string) *allotv1.SiteName {
	return cmp.Or(listed(s, "accounts", name), asQueue(s, name))
}

// QOS looks up a quality of service, which is a queue.
func QOS(s *allotv1.GetSiteResponse, name string) *allotv1.SiteName {
	meaning := cmp.Or(listed(s, "qos", name), asQueue(s, name))
	if meaning == nil && name == DefaultQOS {
		return &allotv1.SiteName{}
	}
	return meaning
}

// Partition looks up a partition, which is one of allot's or else a queue.
func Partition(s *allotv1.GetSiteResponse, name string) *allotv1.SiteName {
	if meaning := listed(s, "partitions", name); meaning != nil {
		return meaning
	}
	for _, n := range s.GetNodes() {
		if strings.EqualFold(PartitionName(n.GetPartition()), name) {
			return &allotv1.SiteName{Partition: n.GetPartition()}
		}
	}
	return asQueue(s, name)
}

// GPUType looks up a type such as a100, rtx3090 or a100_80gb among the models of the nodes' GPUs.
func GPUType(s *allotv1.GetSiteResponse, name string) *allotv1.SiteName {
	if meaning := listed(s, "gpu_types", name); meaning != nil {
		return meaning
	}
	models := map[string]bool{}
	for _, n := range s.GetNodes() {
		for _, d := range n.GetDevices() {
			if d.GetName() == string(resource.GPU) {
				models[d.GetModel()] = true
			}
		}
	}
	maps.DeleteFunc(models, func(model string, _ bool) bool { return !isOfType(model, name) })
	if len(models) == 0 {
		return nil
	}
	return &allotv1.SiteName{GpuModels: slices.Sorted(maps.Keys(models))}
}

// isOfType reports whether each word of a type is a word of the model, or two neighbouring ones.
func isOfType(model, name string) bool {
	have := words(model)
	for i := range len(have) - 1 {
		have = append(have, have[i]+have[i+1])
	}
	want := words(name)
	return len(want) > 0 && !slices.ContainsFunc(want, func(word string) bool { return !slices.Contains(have, word) && !slices.Contains(have, word+"b") })
}

func words(text string) []string {
	return strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
}

// TypeName returns the type under which a GPU's model is shown, and which GPUType finds again.
func TypeName(model string) string { return strings.Join(words(model), "_") }

// Feature looks up a feature of --constraint. It is a label, by its value, as KEY=VALUE or, if its value
// is true, by its key. Otherwise it is a type of GPU.
func Feature(s *allotv1.GetSiteResponse, name string) *allotv1.SiteName {
	if meaning := listed(s, "constraints", name); meaning != nil {
		return meaning
	}
	for _, n := range s.GetNodes() {
		for _, key := range slices.Sorted(maps.Keys(n.GetLabels())) {
			value := n.GetLabels()[key]
			if strings.EqualFold(name, featureName(key, value)) || strings.EqualFold(name, value) || strings.EqualFold(name, key+"="+value) {
				return &allotv1.SiteName{Require: map[string]string{key: value}}
			}
		}
	}
	return GPUType(s, name)
}

func featureName(key, value string) string {
	if slices.Contains([]string{"", "true", "yes"}, strings.ToLower(value)) {
		return key
	}
	return key + "=" + value
}

// Features returns a node's labels as features.
func Features(n *allotv1.Node) (features []string) {
	for key, value := range n.GetLabels() {
		features = append(features, featureName(key, value))
	}
	slices.Sort(features)
	return features
}

// HasLabels reports whether a node has all of some labels.
func HasLabels(n *allotv1.Node, labels map[string]string) bool {
	for key, want := range labels {
		if value, ok := n.GetLabels()[key]; !ok || value != want {
			return false
		}
	}
	return true
}

// CountGPUs returns how many of a node's GPUs are of any of some models or, without any, how many it has.
func CountGPUs(n *allotv1.Node, models []string) (count int) {
	for _, d := range n.GetDevices() {
		suits := len(models) == 0 || slices.ContainsFunc(models, func(model string) bool {
			return strings.Contains("_"+TypeName(d.GetModel())+"_", "_"+TypeName(model)+"_")
		})
		if suits && d.GetName() == string(resource.GPU) {
			count++
		}
	}
	return count
}
