package queue

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/allot/allot/internal/model/resource"
)

// The largest tree, not counting its root.
const (
	MaxQueues     = 10_000
	MaxDepth      = 16
	MaxResources  = 64  // that its vectors name
	MaxPartitions = 256 // that have vectors of their own
)

// RootName is the name and the path of every tree's root.
const RootName = "root"

// Spec describes a queue and those below it.
type Spec struct {
	Policy // used as given: the reader of a file has already applied inheritance

	Name     string
	Where    string // "file:line", for messages; may be empty
	Capacity Vector
	Limit    Vector
	// Partitions replaces Capacity and Limit in named partitions.
	Partitions map[string]Allotment
	// AllowedPartitions are the named partitions that its jobs may ask for. Nil
	// means the parent's, and an entry Anyone means all.
	AllowedPartitions []string
	Stopped           bool // it and all below it refuse new jobs
	Submitters        *ACL // nil: the parent's, and everybody at the root
	Admins            ACL  // in addition to the parent's
	Children          []Spec

	// Template describes the leaves that are created below it on demand, and ParentTemplate the parents. Their
	// names are ignored.
	Template, ParentTemplate *Spec
	MaxCreated               int // directly below it; zero for DefaultMaxCreated
}

// Allotment is what a queue asks of one partition.
type Allotment struct {
	Capacity Vector
	Limit    Vector
}

// Rules are the points on which allot's own files and YARN's two modes differ.
type Rules uint8

const (
	// Native rounds nothing to whole devices. A named partition is divided by the
	// plain vectors unless it has its own, and a queue's submitters replace its parent's.
	Native Rules = iota
	// LegacyYARN counts whole MiB, CPUs and devices. A queue without memory has no
	// other guarantee, a queue has nothing in a partition that it does not name,
	// and a queue's submitters add to its parent's.
	LegacyYARN
	// VectorYARN is LegacyYARN, except that a limit of 0 is the parent's and a queue
	// without a capacity has limit 0.
	VectorYARN
)

// Options are the settings of a whole tree.
type Options struct {
	Rules            Rules
	Mappings         []Mapping
	MappingsOverride bool // mappings apply even to jobs that name a queue
	// MaxRunningJobs is how many of a user's jobs may run at once in all queues
	// together, by user name, or for Anyone else.
	MaxRunningJobs map[string]int
}

const maxNameLength = 255

func isForeignToNames(r rune) bool {
	return !unicode.In(r, unicode.L, unicode.N, unicode.M) && !strings.ContainsRune("_-@+$", r)
}

// CheckName reports whether a queue may have this name.
func CheckName(name string) error {
	switch {
	case name == "":
		return errors.New("a queue needs a name")
	case utf8.RuneCountInString(name) > maxNameLength || strings.ContainsFunc(name, isForeignToNames):
		return fmt.Errorf("%q is not a name for a queue: use up to %d letters, digits, - and _", name, maxNameLength)
	}
	return nil
}

// New builds the tree below root, whose Name, Capacity and Limit it ignores: the
// root has all of every partition. The tree keeps the vectors and lists in root.
func New(root Spec, options Options) (*Tree, error) {
	if len(root.Children) == 0 {
		return nil, fmt.Errorf("%sthere are no queues", at(root.Where))
	}
	t := &Tree{options: options, byPath: map[string]*Queue{}, byName: map[string][]*Queue{}}
	root.Name, root.Capacity, root.Limit, root.Partitions = RootName, Vector{Others: {Percentage, hundred}}, nil, nil
	if err := t.add(root, nil, 0); err != nil {
		return nil, err
	}
	described := slices.Concat(t.Queues, t.templates)
	for _, q := range described {
		if q.IsLeaf() && !q.allows(q.DefaultPartition) {
			return nil, fmt.Errorf("%s%s may not use its default partition, %q", at(q.where), q.Path, q.DefaultPartition)
		}
	}
	t.guarantees = slices.ContainsFunc(described[1:], (*Queue).divides)
	t.resources = namedResources(described)
	if len(t.resources) > MaxResources || len(t.Partitions()) > MaxPartitions {
		return nil, fmt.Errorf("%sthe queues name more than %d resources or %d partitions, which is the limit",
			at(root.Where), MaxResources, MaxPartitions)
	}
	if options.Rules == Native {
		t.splitEvenly(described)
	}
	for _, m := range options.Mappings {
		if err := t.CheckMapping(m); err != nil {
			return nil, fmt.Errorf("%s%w", at(m.Where), err)
		}
	}
	return t, nil
}

func at(where string) string {
	if where == "" {
		return ""
	}
	return where + ": "
}

func newQueue(spec Spec, parent *Queue) *Queue {
	q := &Queue{
		Policy: spec.Policy, Name: spec.Name, Path: spec.Name, Parent: parent, Stopped: spec.Stopped,
		where: spec.Where, plain: Allotment{spec.Capacity, spec.Limit}, partitions: spec.Partitions,
		allowed: spec.AllowedPartitions, submitters: spec.Submitters, admins: spec.Admins,
	}
	if q.Order == "" {
		q.Order = Fair
	}
	if q.MinUserPercent == 100 {
		q.MinUserPercent = 0
	}
	if parent != nil {
		q.Path = parent.Path + "." + q.Name
		q.Stopped = q.Stopped || parent.Stopped
	}
	return q
}

func (t *Tree) add(spec Spec, parent *Queue, depth int) error {
	q := newQueue(spec, parent)
	if err := t.admit(q, depth); err != nil {
		return fmt.Errorf("%s%w", at(q.where), err)
	}
	t.link(q)
	for _, child := range spec.Children {
		if err := t.add(child, q, depth+1); err != nil {
			return err
		}
	}
	return t.addTemplates(q, spec, depth)
}

// link enters q in the tree. A created queue is not found by its bare name, which would then mean
// something only at times.
func (t *Tree) link(q *Queue) {
	q.Index, t.Queues, t.byPath[q.Path] = len(t.Queues), append(t.Queues, q), q
	if !q.Created {
		t.byName[q.Name] = append(t.byName[q.Name], q)
	}
	if q.Parent != nil {
		q.Parent.Children = append(q.Parent.Children, q)
	}
}

// admit returns an error if q cannot be added to the tree.
func (t *Tree) admit(q *Queue, depth int) error {
	if err := CheckName(q.Name); err != nil {
		return err
	}
	switch {
	case len(t.Queues) > MaxQueues:
		return fmt.Errorf("there are more than %d queues, which is the limit", MaxQueues)
	case t.byPath[q.Path] != nil:
		return fmt.Errorf("there are two queues named %s", q.Path)
	}
	return checkSettings(q, depth)
}

func checkSettings(q *Queue, depth int) error {
	switch {
	case depth > MaxDepth:
		return fmt.Errorf("%s is more than %d queues deep, which is the limit", q.Path, MaxDepth)
	case q.Order != Fair && q.Order != FIFO:
		return fmt.Errorf("%s: the order is %s or %s, not %q", q.Path, Fair, FIFO, q.Order)
	case slices.ContainsFunc(q.allotments(), func(a Allotment) bool { return a.Limit.Has(Weight) }):
		return fmt.Errorf("%s: a limit is an amount or a percentage, not a weight", q.Path)
	}
	return nil
}

// hasOneChild reports whether q has a single child, and can get no more.
func (q *Queue) hasOneChild() bool { return len(q.Children) == 1 && q.leafTemplate == nil }

// allotments returns all that q asks for, in no fixed order.
func (q *Queue) allotments() []Allotment {
	return slices.AppendSeq([]Allotment{q.plain}, maps.Values(q.partitions))
}

// divides reports whether q has a capacity other than the whole of its parent's.
func (q *Queue) divides() bool {
	for _, a := range q.allotments() {
		for name, term := range a.Capacity {
			all := name == Others && (term.Kind == Weight && term.Value > 0 || term.Kind == Percentage && term.Value >= hundred)
			if !all || !q.Parent.hasOneChild() {
				return true
			}
		}
	}
	return false
}

// namedResources returns the usual resources and all others that a vector names.
func namedResources(queues []*Queue) []resource.Name {
	named := Vector{resource.CPUs: {}, resource.Memory: {}, resource.GPU: {}}
	for _, q := range queues {
		for _, a := range q.allotments() {
			maps.Copy(named, a.Capacity)
			maps.Copy(named, a.Limit)
		}
	}
	return named.Names()
}

// splitEvenly gives equal weights to siblings if none of them has a capacity, since their parent's
// guarantee would otherwise serve nobody. In a tree without any guarantees, it does so only for an only
// child.
func (t *Tree) splitEvenly(parents []*Queue) {
	equal := Vector{Others: {Weight, resource.One}}
	for _, parent := range parents {
		named := slices.ContainsFunc(parent.family(), func(q *Queue) bool { return len(q.plain.Capacity) > 0 })
		if !named && (t.guarantees || parent.hasOneChild()) {
			for _, q := range parent.family() {
				q.plain.Capacity = equal
			}
		}
	}
}
