package queue

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/allot/allot/internal/base/suggest"
	"github.com/allot/allot/internal/model/resource"
)

// MaxWarnings is the most warnings that one check of a tree gives.
const MaxWarnings = 200

// percentTolerance lets three times 33.33 pass for 100, as YARN does.
const percentTolerance = resource.One / 20

// checker collects the warnings about a tree, one partition at a time.
type checker struct {
	tree      *Tree
	partition string
	warnings  []string
}

func (r *checker) warn(q *Queue, format string, args ...any) {
	if len(r.warnings) >= MaxWarnings {
		return
	}
	subject := q.Path
	if r.partition != "" {
		subject += fmt.Sprintf(" in partition %q", r.partition)
	}
	r.warnings = append(r.warnings, at(q.where)+subject+": "+fmt.Sprintf(format, args...))
}

func (r *checker) asks(q *Queue) Allotment { return r.tree.Allotment(q, r.partition) }

// Warnings returns what is probably a mistake in the tree on any cluster.
func (t *Tree) Warnings() []string {
	r := checker{tree: t}
	for _, r.partition = range append([]string{""}, t.Partitions()...) {
		concerned := func(q *Queue) bool {
			_, named := q.partitions[r.partition]
			return named || r.partition == ""
		}
		for _, q := range t.Queues {
			if q.Parent != nil && concerned(q) {
				r.checkNames(q)
				r.checkLimit(q)
			}
			if slices.ContainsFunc(q.Children, concerned) {
				r.checkChildren(q)
			}
		}
	}
	return r.warnings
}

var (
	// realDevices are names that are one letter from gpu or cpu, but are not typos.
	realDevices = []resource.Name{"tpu", "npu", "xpu", "hpu", "ipu", "dpu", "vpu", "vgpu"}
	// lookalikes maps the names that a misspelt resource may resemble to the name to suggest.
	lookalikes = map[string]resource.Name{
		"gpu": resource.GPU, "gpus": resource.GPU,
		"cpu": resource.CPUs, "cpus": resource.CPUs, "vcores": resource.CPUs, "cores": resource.CPUs,
		"memory": resource.Memory, "memory-mb": resource.Memory, "mem": resource.Memory, "ram": resource.Memory,
	}
)

func (r *checker) checkNames(q *Queue) {
	a := r.asks(q)
	for _, name := range slices.Concat(a.Capacity.Names(), a.Limit.Names()) {
		if !name.IsDevice() || name == resource.GPU || slices.Contains(realDevices, name) {
			continue
		}
		if near := suggest.Closest(string(name), slices.Sorted(maps.Keys(lookalikes))); near != "" {
			r.warn(q, "%q counts as a kind of device: did you mean %q?", name, lookalikes[near])
		}
	}
}

func (r *checker) checkLimit(q *Queue) {
	a := r.asks(q)
	r.forResources(q, func(name resource.Name) string {
		capacity, _ := a.Capacity.Term(name)
		limit, limited := a.Limit.Term(name)
		// Deeper in the tree, the two percentages are of different totals and cannot be compared.
		alike := limit.Kind == capacity.Kind && (limit.Kind == Absolute || q.Parent.Parent == nil)
		switch {
		case !limited || limit.Value == 0 && r.tree.options.Rules == VectorYARN:
			return ""
		case limit.Kind == Percentage && limit.Value > hundred:
			return fmt.Sprintf("a limit of %s counts as 100%%", limit.Format(name))
		case alike && capacity.Value > limit.Value:
			return fmt.Sprintf("its capacity, %s, is cut to its limit, %s", capacity.Format(name), limit.Format(name))
		}
		return ""
	})
}

func (r *checker) checkChildren(parent *Queue) {
	r.forResources(parent, func(name resource.Name) string {
		var sums [Weight + 1]resource.Amount
		named := false // by name, and not only as one of all resources
		for _, q := range parent.Children {
			capacity := r.asks(q).Capacity
			term, _ := capacity.Term(name)
			sums[term.Kind] = min(sums[term.Kind]+term.Value, 100*resource.MaxAmount)
			named = named || capacity[name].Value > 0
		}
		own, _ := r.asks(parent).Capacity.Term(name)
		percent := sums[Percentage]
		switch {
		case own.Value == 0 && named:
			return "it has no capacity, so its queues get none of theirs"
		case own.Kind == Absolute && sums[Absolute] > own.Value:
			return fmt.Sprintf("its queues ask for %s but it has %s, so they are scaled down", name.Format(sums[Absolute]), own.Format(name))
		case percent > hundred+percentTolerance:
			return fmt.Sprintf("the percentages of its queues add up to %s%%, not 100%%, so the last listed get less", percent)
		case percent >= hundred && sums[Weight] > 0:
			return "the percentages of its queues add up to 100%, which leaves nothing for those with weights"
		case percent > 0 && percent < hundred-percentTolerance && sums[Weight] == 0:
			return fmt.Sprintf("the percentages of its queues add up to %s%%, not 100%%, so the rest is guaranteed to nobody", percent)
		}
		return ""
	})
}

// forResources runs check for each resource, and gives one warning for each distinct fault. The warning
// names the resources that have the fault, unless all do.
func (r *checker) forResources(q *Queue, check func(resource.Name) string) {
	var faults []string
	names := map[string][]string{}
	for _, name := range r.tree.resources {
		if fault := check(name); fault != "" {
			if names[fault] == nil {
				faults = append(faults, fault)
			}
			names[fault] = append(names[fault], string(name))
		}
	}
	for _, fault := range faults {
		if len(names[fault]) == len(r.tree.resources) {
			r.warn(q, "%s", fault)
		} else {
			r.warn(q, "for %s, %s", strings.Join(names[fault], " and "), fault)
		}
	}
}

// WarningsFor returns warnings about where the tree does not fit a partition that holds total.
func (t *Tree) WarningsFor(partition string, total resource.Vector) []string {
	r := checker{tree: t, partition: partition}
	shares := t.Divide(partition, total)
	for _, q := range t.Queues[1:] {
		a, share := r.asks(q), shares[q.Index]
		for _, name := range t.resources {
			capacity, limit := a.Capacity[name], a.Limit[name]
			_, listed := a.Limit[name]
			switch {
			case total[name] == 0:
				if capacity.Value > 0 || limit.Value > 0 {
					r.warn(q, "it names %s, of which the nodes have none", name)
				}
			case capacity.Kind == Absolute && share.Guarantee[name] < capacity.Value:
				r.warn(q, "it asks for %s but is guaranteed %s", name.Describe(capacity.Value), name.Format(share.Guarantee[name]))
			case limit.Kind == Absolute && limit.Value > shares[q.Parent.Index].Limit[name]:
				r.warn(q, "its limit of %s is more than its parent may use", name.Describe(limit.Value))
			case !listed && len(a.Limit.Names()) > 0 && share.Limit[name] == 0 && shares[q.Parent.Index].Limit[name] > 0:
				r.warn(q, "its limit leaves out %s, so it may use none", name)
			}
		}
	}
	return r.warnings
}
