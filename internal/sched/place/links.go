package place

import (
	"cmp"
	"math"
	"slices"

	"github.com/allot/allot/internal/model/resource"
)

// maxSeeds bounds the pairs from which a set of GPUs is grown. It covers all pairs of 16.
const maxSeeds = 120

// links is the quality between each two of a node's GPUs, by their positions.
type links map[[2]int]int

// newLinks returns nil if there is nothing to choose by.
func newLinks(capacity resource.Capacity) links {
	if len(capacity.Links) == 0 {
		return nil
	}
	positions := map[string]int{}
	for at, d := range capacity.Devices {
		if d.Name == resource.GPU {
			positions[d.Address] = at
		}
	}
	ls, alike := links{}, true
	for _, link := range capacity.Links {
		a, knowsA := positions[link.A]
		b, knowsB := positions[link.B]
		if knowsA && knowsB && a != b {
			ls[[2]int{a, b}], ls[[2]int{b, a}] = link.Quality, link.Quality
			alike = alike && link.Quality == capacity.Links[0].Quality
		}
	}
	if alike && len(ls) == len(positions)*(len(positions)-1) {
		return nil
	}
	return ls
}

// bond is how well some GPUs are connected. A collective goes at the pace of the weakest link.
type bond struct{ weakest, sum int }

func (b bond) with(other bond) bond { return bond{min(b.weakest, other.weakest), b.sum + other.sum} }

func (b bond) beats(other bond) bool {
	return cmp.Or(cmp.Compare(b.weakest, other.weakest), cmp.Compare(b.sum, other.sum)) > 0
}

// bestConnected returns count of the free GPUs, two at least. It grows a set from each
// of the best pairs, by the GPU that weakens it least.
func (ls links) bestConnected(free []int, count int) (best []int) {
	if len(free) == count {
		return free
	}
	var seeds [][2]int
	for i, a := range free {
		for _, b := range free[i+1:] {
			seeds = append(seeds, [2]int{a, b})
		}
	}
	slices.SortStableFunc(seeds, func(a, b [2]int) int { return cmp.Compare(ls[b], ls[a]) })
	var strongest bond
	for _, seed := range seeds[:min(len(seeds), maxSeeds)] {
		if best != nil && ls[seed] < strongest.weakest {
			break
		}
		if set, strength := ls.grow(seed, free, count); best == nil || strength.beats(strongest) {
			best, strongest = set, strength
		}
	}
	slices.Sort(best)
	return best
}

func (ls links) grow(seed [2]int, free []int, count int) (set []int, strength bond) {
	strength = bond{weakest: math.MaxInt}
	toSet := slices.Repeat([]bond{strength}, len(free))
	for len(set) < count {
		next := -1
		for i, at := range free {
			switch {
			case len(set) < len(seed) && at != seed[len(set)] || slices.Contains(set, at):
			case next < 0 || strength.with(toSet[i]).beats(strength.with(toSet[next])):
				next = i
			}
		}
		set, strength = append(set, free[next]), strength.with(toSet[next])
		for i, at := range free {
			quality := ls[[2]int{at, free[next]}]
			toSet[i] = toSet[i].with(bond{quality, quality})
		}
	}
	return set, strength
}
