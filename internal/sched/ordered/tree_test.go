package ordered

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
)

type largest int

func (l largest) Merge(other largest) largest { return max(l, other) }

type item struct {
	id, key int
	size    largest
	entry   Entry[*item, largest]
}

func (i *item) compare(other *item) int { return cmp.Or(i.key-other.key, i.id-other.id) }
func (i *item) Before(other *item) bool { return i.compare(other) < 0 }

func TestTreeAgreesWithASortedSlice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var tree Tree[*item, largest]
	items := make([]*item, 60)
	for id := range items {
		items[id] = &item{id: id}
	}
	for step := range 20_000 {
		if i := items[random.IntN(len(items))]; random.IntN(3) == 0 {
			tree.Remove(&i.entry)
		} else {
			i.key, i.size = i.key+random.IntN(9)-4, largest(random.IntN(100))
			tree.Put(&i.entry, i, i.size)
		}
		want := slices.DeleteFunc(slices.Clone(items), func(i *item) bool { return !i.entry.Linked() })
		slices.SortFunc(want, (*item).compare)
		if got := slices.Collect(tree.All()); !slices.Equal(got, want) || tree.Len() != len(want) || len(want) > 0 && tree.First() != want[0] {
			t.Fatalf("step %d: the tree is out of order", step)
		}

		least, all := largest(random.IntN(100)), largest(0)
		for _, i := range want {
			all = all.Merge(i.size)
		}
		var found []*item
		tree.Search(func(l *largest) bool { return *l >= least }, func(i *item) bool {
			found = append(found, i)
			return true
		})
		want = slices.DeleteFunc(want, func(i *item) bool { return i.size < least })
		if !slices.Equal(found, want) || tree.Summary() != all {
			t.Fatalf("step %d: a summary is wrong", step)
		}
	}
}

func TestSearchSkipsWhatCannotMatch(t *testing.T) {
	var tree Tree[*item, largest]
	const count = 100_000
	for id := range count {
		i := &item{id: id, size: largest(id / (count - 1))}
		tree.Put(&i.entry, i, i.size)
	}
	looks, found := 0, -1
	tree.Search(func(l *largest) bool { looks++; return *l > 0 }, func(i *item) bool { found = i.id; return false })
	if found != count-1 || looks > 200 {
		t.Errorf("found item %d after %d looks", found, looks)
	}
}
