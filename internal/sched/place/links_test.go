package place

import (
	"math/bits"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/allot/allot/internal/model/resource"
)

func weakestLink(ls links, set []int) int {
	weakest := 1 << 30
	for i, a := range set {
		for _, b := range set[i+1:] {
			weakest = min(weakest, ls[[2]int{a, b}])
		}
	}
	return weakest
}

// hybridCubeMesh is the NVLinks between the eight GPUs of a DGX-1.
var hybridCubeMesh = map[[2]int]int{
	{0, 1}: 1, {0, 2}: 1, {0, 3}: 2, {0, 4}: 2, {1, 2}: 2, {1, 3}: 1, {1, 5}: 2, {2, 3}: 2,
	{2, 6}: 1, {3, 7}: 1, {4, 5}: 1, {4, 6}: 1, {4, 7}: 2, {5, 6}: 2, {5, 7}: 1, {6, 7}: 2,
}

func TestNoFreeSetHasAStrongerWeakestLink(t *testing.T) {
	const gpus = 8
	for seed := range uint64(600) {
		r := rand.New(rand.NewPCG(seed, 0))
		slots := r.Perm(gpus)
		quality := pick(r,
			func(a, b int) int { return hybridCubeMesh[[2]int{a, b}] },
			func(a, b int) int { return 4 - bits.Len(uint(slots[a]^slots[b])) }, // a tree of PCIe switches
		)
		capacity := resource.Capacity{CPUs: resource.One}
		for a := range gpus {
			capacity.Devices = append(capacity.Devices, resource.Device{Name: resource.GPU, Address: strconv.Itoa(a)})
			for b := a + 1; b < gpus; b++ {
				capacity.Links = append(capacity.Links, resource.Link{A: strconv.Itoa(a), B: strconv.Itoa(b), Quality: quality(a, b)})
			}
		}
		c := NewCluster(Pack)
		n := c.Add(Offer{Capacity: capacity}, 1)
		n.SetOpen(true)
		busy := r.Perm(gpus)[:r.IntN(4)]
		for _, at := range busy {
			n.Withhold(at, resource.One/2)
		}
		count := 2 + r.IntN(4)
		got := c.Open(Need{Parts: []Part{{Request: resource.Request{}.WithDevice(resource.GPU, resource.Whole(count)), Count: 1}}}).Find(new(Cursor))
		if len(got) != 1 || len(slices.Compact(got[0].Devices)) != count || !Free(got) {
			t.Fatalf("seed %d: for %d GPUs beside %v, got %v", seed, count, busy, got)
		}
		for mask := range 1 << gpus {
			set := slices.DeleteFunc(r.Perm(gpus), func(at int) bool { return mask&(1<<at) == 0 || slices.Contains(busy, at) })
			if len(set) == count && weakestLink(n.links, set) > weakestLink(n.links, got[0].Devices) {
				t.Fatalf("seed %d: %v is better connected than %v", seed, set, got[0].Devices)
			}
		}
	}
}
