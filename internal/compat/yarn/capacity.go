package yarn

import (
	"maps"
	"regexp"
	"slices"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
)

var (
	labelKeyPattern = lazy.Regexp(`^` + regexp.QuoteMeta(prefix) + `(root.*)\.accessible-node-labels\.([^.]+)\.(?:maximum-)?capacity$`)
	unsetPattern    = lazy.Regexp(`^-1(\.0*)?$`)
	allPattern      = lazy.Regexp(`^100(\.0*)?$`)
)

// capacities reads the vectors of the queue at path into spec.
func (r *reader) capacities(spec *queue.Spec, path string) {
	read := r.allotment
	if path == queue.RootName {
		read = r.rootAllotment
	}
	plain := read(path)
	spec.Capacity, spec.Limit = plain.Capacity, plain.Limit
	spec.Partitions = map[string]queue.Allotment{}
	for _, label := range slices.Compact(slices.Sorted(slices.Values(r.labels[path]))) {
		spec.Partitions[label] = read(path + ".accessible-node-labels." + label)
	}
	if !r.legacy && path != queue.RootName && len(plain.Capacity) == 0 && len(spec.Partitions) == 0 {
		r.warnAt(spec.Where, path+": it has no capacity, so with legacy-queue-mode.enabled=false it can run nothing")
	}
}

func (r *reader) rootAllotment(stem string) queue.Allotment {
	for _, key := range []string{".capacity", ".maximum-capacity"} {
		p := r.get(stem + key)
		if p != nil && !allPattern().MatchString(p.text()) && (key == ".capacity" || !unsetPattern().MatchString(p.text())) {
			r.warn(p, "ignored, since the root has all of every partition")
		}
	}
	return queue.Allotment{}
}

// allotment reads the capacity and the maximum whose keys begin with stem.
func (r *reader) allotment(stem string) (a queue.Allotment) {
	if p := r.get(stem + ".capacity"); p != nil {
		a.Capacity = r.vector(p)
		if _, uniform := legacyKind(a.Capacity); r.legacy && !uniform {
			r.warn(p, "read as written; YARN would count it as 0 without legacy-queue-mode.enabled=false")
		}
	}
	p := r.get(stem + ".maximum-capacity")
	if p == nil || unsetPattern().MatchString(p.text()) {
		return a
	}
	a.Limit = r.vector(p)
	_, plain := a.Limit[queue.Others]
	switch {
	case len(a.Limit) == 0:
	case a.Limit.Has(queue.Weight):
		r.warn(p, "ignored, since a maximum cannot be a weight")
		a.Limit = nil
	case !r.legacy:
		if slices.ContainsFunc(slices.Collect(maps.Values(a.Limit)), func(t queue.Term) bool { return t.Value == 0 }) {
			r.warn(p, "with legacy-queue-mode.enabled=false, 0 means the parent's maximum")
		}
	default:
		if plain == a.Capacity.Has(queue.Absolute) && !allPattern().MatchString(p.text()) || !plain && a.Limit.Has(queue.Percentage) {
			r.warn(p, "read as written; beside this capacity YARN would ignore it without legacy-queue-mode.enabled=false")
		}
		// The resources that the list does not name are limited to zero. But YARN takes a list without memory
		// as unset, so with such a list they stay unlimited.
		if _, ok := a.Limit[resource.Memory]; ok {
			a.Limit[queue.Others] = queue.Term{}
		}
	}
	return a
}

// legacyKind returns the single kind that YARN's legacy mode sees in a capacity, and whether that mode
// can read the capacity at all.
func legacyKind(v queue.Vector) (kind queue.Kind, uniform bool) {
	if term, plain := v[queue.Others]; plain {
		return term.Kind, true
	}
	if !v.Has(queue.Percentage) && !v.Has(queue.Weight) {
		return queue.Absolute, true
	}
	terms := slices.Compact(slices.Collect(maps.Values(v)))
	return queue.Weight, len(terms) == 1 && terms[0].Kind == queue.Weight
}

// checkLegacyFamily warns if YARN's legacy mode would refuse the file for the capacities of a queue's
// children.
func (r *reader) checkLegacyFamily(spec *queue.Spec, path string) {
	zeroAllowed := r.boolean(r.get(path+".allow-zero-capacity-sum"), false)
	if !r.legacy || len(spec.Children) == 0 || r.creates(path) {
		return
	}
	kinds := map[queue.Kind]bool{}
	for _, child := range spec.Children {
		if kind, _ := legacyKind(child.Capacity); isPositive(child.Capacity) {
			kinds[kind] = true
		}
	}
	isRoot := path == queue.RootName
	switch {
	case len(kinds) > 1 || len(kinds) == 1 && !isRoot && kinds[queue.Absolute] != spec.Capacity.Has(queue.Absolute):
		r.warnAt(spec.Where, path+": its queues mix kinds of capacity, which YARN follows only with legacy-queue-mode.enabled=false")
	case len(kinds) == 0 && !zeroAllowed && (isRoot || isPositive(spec.Capacity)):
		r.warnAt(spec.Where, path+": the capacities of its queues add up to 0%, not 100%, so they are guaranteed nothing")
	}
}

func isPositive(v queue.Vector) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(v)), func(t queue.Term) bool { return t.Value > 0 })
}
