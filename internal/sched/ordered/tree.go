// Package ordered is a sorted collection that keeps a summary of every subtree,
// so that a search skips whole ranges in which nothing can match.
package ordered

import "iter"

// Summary describes a set of items.
type Summary[S any] interface {
	comparable
	// Merge returns the summary of two sets together.
	Merge(S) S
}

// None is the Summary of a tree that needs none.
type None struct{}

// Merge implements Summary.
func (None) Merge(None) None { return None{} }

// Item is what a Tree sorts.
type Item[T any] interface {
	// Before reports whether the receiver sorts before other.
	Before(other T) bool
}

// Tree is a treap whose priorities come from a counter, so that the same operations always give the
// same tree. The zero value is empty. It must not be copied once used.
type Tree[T Item[T], S Summary[S]] struct {
	root    *Entry[T, S]
	len     int
	counter uint64
}

// Entry is an item's place in one Tree. The item owns it, so that inserting
// allocates nothing, and removing works after the item's sort key has changed.
type Entry[T Item[T], S Summary[S]] struct {
	item                T
	own, subtree        S
	left, right, parent *Entry[T, S]
	weight              uint64 // zero while in no tree
}

// Linked reports whether e is in a tree.
func (e *Entry[T, S]) Linked() bool { return e.weight != 0 }

// Summary returns the summary of e's item alone.
func (e *Entry[T, S]) Summary() S { return e.own }

// Len returns the number of items.
func (t *Tree[T, S]) Len() int { return t.len }

// Summary returns the summary of all items, or the zero value if there are none.
func (t *Tree[T, S]) Summary() (all S) {
	if t.root != nil {
		all = t.root.subtree
	}
	return all
}

// Put inserts item through its entry, or moves it to where it now belongs. Call
// it for one changed item before changing another.
func (t *Tree[T, S]) Put(e *Entry[T, S], item T, summary S) {
	if e.Linked() && e.inOrder() {
		e.own = summary
		e.summarizeUpwards()
		return
	}
	t.Remove(e)
	t.len++
	*e = Entry[T, S]{item: item, own: summary, subtree: summary, weight: t.nextWeight()}
	link := &t.root
	for *link != nil {
		e.parent = *link
		e.parent.subtree = e.parent.subtree.Merge(summary)
		link = &e.parent.right
		if item.Before(e.parent.item) {
			link = &e.parent.left
		}
	}
	*link = e
	for e.parent != nil && e.weight > e.parent.weight {
		t.raise(e)
	}
}

// Remove takes e out of the tree, if it is there.
func (t *Tree[T, S]) Remove(e *Entry[T, S]) {
	if !e.Linked() {
		return
	}
	for e.left != nil && e.right != nil {
		if e.left.weight > e.right.weight {
			t.raise(e.left)
		} else {
			t.raise(e.right)
		}
	}
	child := e.left
	if child == nil {
		child = e.right
	}
	t.replace(e, child)
	e.parent.summarizeUpwards()
	t.len--
	*e = Entry[T, S]{}
}

// First returns the least item, or the zero value if there is none.
func (t *Tree[T, S]) First() (first T) {
	for e := t.root; e != nil; e = e.left {
		first = e.item
	}
	return first
}

// All yields the items in order. The tree must not change meanwhile.
func (t *Tree[T, S]) All() iter.Seq[T] {
	return func(yield func(T) bool) { t.Search(func(*S) bool { return true }, yield) }
}

// Search visits, in order, the items whose summary is promising, until visit
// returns false. A set must be promising if any item in it is. The tree must
// not change meanwhile.
func (t *Tree[T, S]) Search(promising func(*S) bool, visit func(T) bool) {
	t.root.search(promising, visit)
}

func (e *Entry[T, S]) search(promising func(*S) bool, visit func(T) bool) bool {
	for ; e != nil && promising(&e.subtree); e = e.right {
		if !e.left.search(promising, visit) || promising(&e.own) && !visit(e.item) {
			return false
		}
	}
	return true
}

// inOrder reports whether e still lies between its neighbours.
func (e *Entry[T, S]) inOrder() bool {
	var previous, next *Entry[T, S]
	for below := e.left; below != nil; below = below.right {
		previous = below
	}
	for below := e.right; below != nil; below = below.left {
		next = below
	}
	for at := e; at.parent != nil && (previous == nil || next == nil); at = at.parent {
		if at == at.parent.right && previous == nil {
			previous = at.parent
		} else if at == at.parent.left && next == nil {
			next = at.parent
		}
	}
	return (next == nil || !next.item.Before(e.item)) && (previous == nil || !e.item.Before(previous.item))
}

// raise rotates e into its parent's place.
func (t *Tree[T, S]) raise(e *Entry[T, S]) {
	parent := e.parent
	t.replace(parent, e)
	var moved *Entry[T, S]
	if parent.left == e {
		moved, parent.left, e.right = e.right, e.right, parent
	} else {
		moved, parent.right, e.left = e.left, e.left, parent
	}
	if moved != nil {
		moved.parent = parent
	}
	parent.parent = e
	e.subtree = parent.subtree
	parent.subtree = parent.summarize()
}

// replace puts with, which may be nil, in the place of old under its parent.
func (t *Tree[T, S]) replace(old, with *Entry[T, S]) {
	switch {
	case old.parent == nil:
		t.root = with
	case old.parent.left == old:
		old.parent.left = with
	default:
		old.parent.right = with
	}
	if with != nil {
		with.parent = old.parent
	}
}

func (e *Entry[T, S]) summarize() S {
	all := e.own
	if e.left != nil {
		all = all.Merge(e.left.subtree)
	}
	if e.right != nil {
		all = all.Merge(e.right.subtree)
	}
	return all
}

func (e *Entry[T, S]) summarizeUpwards() {
	for ; e != nil; e = e.parent {
		all := e.summarize()
		if all == e.subtree {
			return
		}
		e.subtree = all
	}
}

// nextWeight never returns zero.
func (t *Tree[T, S]) nextWeight() uint64 {
	t.counter++
	return Scramble(t.counter) | 1
}

// Scramble mixes the bits of x as SplitMix64 does: the result looks random, and
// is the same in every run.
func Scramble(x uint64) uint64 {
	x *= 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
