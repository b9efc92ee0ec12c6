package queue

import (
	"maps"
	"slices"

	"github.com/allot/allot/internal/model/resource"
)

// DefaultName is the name of the leaf that takes jobs that name none.
const DefaultName = "default"

// Queue is one node of a Tree. It does not change once the tree is built.
type Queue struct {
	Policy

	Name     string
	Path     string // from the root: root.research.vision
	Index    int    // its position in Tree.Queues
	Parent   *Queue
	Children []*Queue
	Stopped  bool // it, or a queue above it, refuses new jobs

	Created    bool // on demand, and not listed in the file
	MaxCreated int  // directly below it

	leafTemplate, parentTemplate *Queue

	where      string
	plain      Allotment
	partitions map[string]Allotment
	allowed    []string
	submitters *ACL
	admins     ACL
}

// IsLeaf reports whether q takes jobs, and can have no queues below it.
func (q *Queue) IsLeaf() bool { return len(q.Children) == 0 && q.leafTemplate == nil }

// Tree is a valid tree of queues. In its methods the partition "" is that of
// nodes that name none.
type Tree struct {
	Queues []*Queue // each parent before its children, so the root is first

	options    Options
	templates  []*Queue
	created    []string // see CreatedLeaves
	byPath     map[string]*Queue
	byName     map[string][]*Queue
	resources  []resource.Name
	guarantees bool
}

// Default returns the tree of a cluster that configures none: one leaf, named
// default, that has everything.
func Default() *Tree {
	t, err := New(Spec{Children: []Spec{{Name: DefaultName}}}, Options{})
	if err != nil {
		panic(err)
	}
	return t
}

// Lookup returns the queue with the given Path, or nil.
func (t *Tree) Lookup(path string) *Queue { return t.byPath[path] }

// Resources returns CPUs, memory, GPUs and each other device that the tree names.
func (t *Tree) Resources() []resource.Name { return slices.Clone(t.resources) }

// Partitions returns the partitions for which some queue has vectors of their own.
func (t *Tree) Partitions() []string {
	named := map[string]Allotment{}
	for _, q := range slices.Concat(t.Queues, t.templates) {
		maps.Copy(named, q.partitions)
	}
	return slices.Sorted(maps.Keys(named))
}

// Allotment returns the vectors that apply to q in a partition.
func (t *Tree) Allotment(q *Queue, partition string) Allotment {
	a, _ := t.allotment(q, partition)
	return a
}

// allotment is Allotment, and also reports whether q may use the partition at all. If not, its limit
// there is 0.
func (t *Tree) allotment(q *Queue, partition string) (a Allotment, open bool) {
	a, named := q.partitions[partition]
	switch {
	case q.Parent == nil:
		return q.plain, true
	case t.options.Rules == Native:
		if !q.allows(partition) {
			return Allotment{}, false
		}
		if len(a.Capacity) == 0 {
			a.Capacity = q.plain.Capacity
		}
		if len(a.Limit) == 0 {
			a.Limit = q.plain.Limit
		}
		return a, true
	case partition == "":
		a, named = q.plain, true
	}
	return a, named && (t.options.Rules == LegacyYARN || len(a.Capacity) > 0)
}

// MayUse reports whether q's jobs may ask for the partition.
func (t *Tree) MayUse(q *Queue, partition string) bool {
	if partition == "" {
		return true
	}
	for above := q; above != nil; above = above.Parent {
		if _, open := t.allotment(above, partition); !open {
			return false
		}
	}
	return q.allows(partition)
}

// allows reports whether the nearest list of allowed partitions has this one.
func (q *Queue) allows(partition string) bool {
	for q != nil && q.allowed == nil {
		q = q.Parent
	}
	return q == nil || partition == "" || slices.Contains(q.allowed, partition) || slices.Contains(q.allowed, Anyone)
}

// MaxRunningJobsOf returns how many of a user's jobs may run at once in all
// queues together, or zero for any number.
func (t *Tree) MaxRunningJobsOf(user string) int {
	if most, ok := t.options.MaxRunningJobs[user]; ok {
		return most
	}
	return t.options.MaxRunningJobs[Anyone]
}

// HasGuarantees reports whether the tree divides anything: whether it gives a
// capacity to some queue that has a sibling, or less than all to an only child.
func (t *Tree) HasGuarantees() bool { return t.guarantees }
