package sched

import (
	"cmp"
	"maps"
	"slices"
)

// inOrder returns a map's values by key, since no decision may depend on a map's order.
func inOrder[K cmp.Ordered, V any](m map[K]V) []V {
	if len(m) == 0 {
		return nil
	}
	values := make([]V, 0, len(m))
	for _, key := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[key])
	}
	return values
}

func without[T comparable](items []T, item T) []T {
	if i := slices.Index(items, item); i >= 0 {
		return slices.Delete(items, i, i+1)
	}
	return items
}

// indexedSet is a set with a repeatable order, whose members remember their positions
// so that they can leave in constant time.
type indexedSet[T interface{ position() *int }] []T

func (b *indexedSet[T]) add(item T) {
	*item.position() = len(*b)
	*b = append(*b, item)
}

func (b *indexedSet[T]) remove(item T) {
	items, at := *b, *item.position()
	last := len(items) - 1
	items[at] = items[last]
	*items[at].position() = at
	clear(items[last:])
	*b = items[:last]
}

// setIndex is embedded in each member of an indexedSet.
type setIndex struct{ at int }

func (b *setIndex) position() *int { return &b.at }

// distinct sorts items and drops the repeats.
func distinct[T cmp.Ordered](items []T) []T {
	slices.Sort(items)
	return slices.Compact(items)
}
