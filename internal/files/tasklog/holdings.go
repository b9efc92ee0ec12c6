package tasklog

import (
	"cmp"
	"maps"
	"slices"
)

// Holdings counts, by user, the stored items that share one budget, and chooses fairly which to remove.
// T identifies an item, such as a log. The zero value is empty.
//
// The total is the sum of the users' bytes, and a user's bytes are their pinned bytes plus their
// removable items.
type Holdings[T any] struct {
	total int64
	users map[string]*holder[T]
}

type holder[T any] struct {
	bytes     int64
	removable []holding[T]
}

type holding[T any] struct {
	item  T
	bytes int64
}

// Pin counts bytes for a user that Take never chooses to remove.
func (h *Holdings[T]) Pin(user string, bytes int64) {
	if h.users == nil {
		h.users = map[string]*holder[T]{}
	}
	if h.users[user] == nil {
		h.users[user] = new(holder[T])
	}
	h.users[user].bytes += bytes
	h.total += bytes
}

// Add counts an item that Take may choose. A user's items are chosen in the order in which they were
// added.
func (h *Holdings[T]) Add(user string, item T, bytes int64) {
	h.Pin(user, bytes)
	h.users[user].removable = append(h.users[user].removable, holding[T]{item, bytes})
}

// Total returns the bytes that are counted, less those of the items that Take has returned.
func (h *Holdings[T]) Total() int64 { return h.total }

// Of returns a user's part of the total.
func (h *Holdings[T]) Of(user string) int64 {
	if held := h.users[user]; held != nil {
		return held.bytes
	}
	return 0
}

// Take returns the items to remove so that the total is within budget, or as near to it as possible,
// and stops counting them. Each item comes from the user who has the most bytes at that point, among
// those who have a removable item.
func (h *Holdings[T]) Take(budget int64) (taken []T) {
	var candidates []*holder[T] // sorted by bytes, so the user with the most is last
	for _, name := range slices.Sorted(maps.Keys(h.users)) {
		if len(h.users[name].removable) > 0 {
			candidates = append(candidates, h.users[name])
		}
	}
	byBytes := func(a, b *holder[T]) int { return cmp.Compare(a.bytes, b.bytes) }
	slices.SortStableFunc(candidates, byBytes)
	for h.total > budget && len(candidates) > 0 {
		most := candidates[len(candidates)-1]
		first := most.removable[0]
		taken = append(taken, first.item)
		most.removable, most.bytes, h.total = most.removable[1:], most.bytes-first.bytes, h.total-first.bytes
		candidates = candidates[:len(candidates)-1]
		if len(most.removable) > 0 {
			i, _ := slices.BinarySearchFunc(candidates, most, byBytes)
			candidates = slices.Insert(candidates, i, most)
		}
	}
	return taken
}
