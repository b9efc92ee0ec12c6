package resource

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// Vector is an amount of each resource, without regard to where it lies. Its
// Memory entry counts MiB.
type Vector map[Name]Amount

// Add adds amount to one entry. Adding zero makes no entry.
func (v Vector) Add(name Name, amount Amount) {
	if amount != 0 {
		v[name] += amount
	}
}

// Names returns the resources in v: CPUs, memory, then devices by name.
func (v Vector) Names() []Name {
	rank := func(n Name) int { return slices.Index([]Name{Memory, CPUs}, n) }
	return slices.SortedFunc(maps.Keys(v), func(a, b Name) int {
		return cmp.Or(cmp.Compare(rank(b), rank(a)), cmp.Compare(a, b))
	})
}

// String returns v as users write it: "cpus=2 memory=4Gi gpu=0.25".
func (v Vector) String() string {
	var parts []string
	for _, name := range v.Names() {
		parts = append(parts, string(name)+"="+name.Format(v[name]))
	}
	return strings.Join(parts, " ")
}
