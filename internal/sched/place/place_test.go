package place

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/allot/allot/internal/model/resource"
)

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func addNode(c *Cluster, cpus int, devices map[resource.Name]int) *Node {
	capacity := resource.Capacity{CPUs: resource.Whole(cpus), Memory: 64}
	for _, name := range []resource.Name{"fpga", resource.GPU} {
		for i := range devices[name] {
			capacity.Devices = append(capacity.Devices, resource.Device{Name: name, Address: fmt.Sprint(i)})
		}
	}
	n := c.Add(Offer{Name: fmt.Sprint("n", c.Len()), Capacity: capacity}, int64(c.Len()+1))
	n.SetOpen(true)
	return n
}

func randomRequest(r *rand.Rand) resource.Request {
	const one = resource.One
	request := resource.Request{CPUs: resource.Whole(pick(r, 1, 2, 6)), Memory: pick[resource.MiB](r, 0, 8, 30)}
	return request.WithDevice(resource.GPU, pick(r, 0, one/4, one/3, one*7/10, one, 3*one)).WithDevice("fpga", pick(r, 0, 0, 0, one/2, one))
}

// slotsByHand counts how often request fits on n, without the index.
func slotsByHand(n *Node, request resource.Request) int {
	slots := times(times(1000, n.spare.cpus, request.CPUs), n.spare.memory, request.Memory)
	for _, want := range request.Devices {
		shares := 0
		for at, d := range n.Capacity.Devices {
			if d.Name == want.Name {
				shares += int(n.spare.devices[at] / want.Share())
			}
		}
		slots = min(slots, shares/want.Count())
	}
	return slots
}

func TestFindAgreesWithExhaustiveSearch(t *testing.T) {
	for seed := range uint64(40) {
		r := rand.New(rand.NewPCG(seed, 0))
		c := NewCluster(pick(r, Pack, RoundRobin))
		for range 1 + r.IntN(12) {
			addNode(c, pick(r, 4, 16), map[resource.Name]int{resource.GPU: pick(r, 0, 2, 8), "fpga": pick(r, 0, 2)})
		}
		var taken []Placement
		for step := range 300 {
			if len(taken) > 0 && r.IntN(3) == 0 {
				at := r.IntN(len(taken))
				taken[at].Release()
				taken = slices.Delete(taken, at, at+1)
				continue
			}
			part := Part{Request: randomRequest(r), Count: pick(r, 1, 1, 1, 2, 7)}
			placements, err := findAndCheck(c, part)
			if err != nil {
				t.Fatalf("seed %d, step %d, %d of %v: %v", seed, step, part.Count, part.Request, err)
			}
			taken = append(taken, placements...)
		}
	}
}

// findAndCheck takes placements for part, and compares them with what a count by hand allows.
func findAndCheck(c *Cluster, part Part) ([]Placement, error) {
	var slots []int
	for _, n := range c.nodes {
		slots = append(slots, slotsByHand(n, part.Request))
	}
	slices.SortFunc(slots, func(a, b int) int { return cmp.Compare(b, a) })
	fewest, left := 0, part.Count
	for ; left > 0 && fewest < len(slots); fewest++ {
		left -= slots[fewest]
	}

	shape := c.Open(Need{Parts: []Part{part}})
	defer shape.Close()
	shape.Observe()
	placements := shape.Find(new(Cursor))
	if fits := left <= 0; fits != (placements != nil) || fits != shape.Tally().Fits() {
		return nil, fmt.Errorf("found %d placements where the nodes have slots for %v", len(placements), slots)
	}
	if !Free(placements) {
		return nil, fmt.Errorf("the placements are not free: %v", placements)
	}
	nodes := map[*Node]bool{}
	for _, placement := range placements {
		if !shape.LowerBound(resource.GPU).Within(placement.Node.Vacancy(resource.GPU)) {
			return nil, fmt.Errorf("%s fits the shape, but would not wake it", placement.Node.Name)
		}
		placement.Allocate()
		nodes[placement.Node] = true
	}
	if placements != nil && c.policy == Pack && len(nodes) != fewest {
		return nil, fmt.Errorf("took %d nodes where %d would do", len(nodes), fewest)
	}
	return placements, nil
}

func TestRolesArePlacedInAnotherOrderIfTheFirstFails(t *testing.T) {
	c := NewCluster(Pack)
	addNode(c, 8, map[resource.Name]int{resource.GPU: 1})
	addNode(c, 2, map[resource.Name]int{resource.GPU: 2})
	// The fullest node for the GPU is the only one with the CPUs.
	trainer := resource.Request{CPUs: resource.One}.WithDevice(resource.GPU, resource.One)
	placements := c.Open(Need{Parts: []Part{{Request: trainer, Count: 1}, {Request: resource.Request{CPUs: resource.Whole(8)}, Count: 1}}}).Find(new(Cursor))
	if len(placements) != 2 || placements[0].Node.Name != "n1" || placements[1].Node.Name != "n0" {
		t.Errorf("got placements %v", placements)
	}
}

func TestModelsMatchByWholeWords(t *testing.T) {
	for _, c := range []struct {
		want, model string
		matches     bool
	}{
		{"A100", "NVIDIA A100-SXM4-80GB", true},
		{"a100 sxm4", "NVIDIA A100-SXM4-80GB", true},
		{"A10", "NVIDIA A100-SXM4-80GB", false},
		{"A10", "NVIDIA A10", true},
		{"A10", "", false},
	} {
		constraints := Constraints{GPUModels: []string{c.want}}
		if got := constraints.AllowsGPU(resource.Device{Model: c.model}, 0); got != c.matches {
			t.Errorf("%q in %q: got %v", c.want, c.model, got)
		}
	}
}

func TestIdleIndexesAreBounded(t *testing.T) {
	c := NewCluster(Pack)
	n := addNode(c, 1, nil)
	n.Labels = map[string]string{}
	for i := range 100 {
		n.Labels[fmt.Sprint(i)] = "x"
		labels := map[string]string{fmt.Sprint(i): "x"}
		c.Open(Need{Constraints: Constraints{Labels: labels}, Parts: []Part{{Request: resource.Request{CPUs: 1}, Count: 1}}}).Close()
	}
	if len(c.indexes) != maxIdleIndexes || len(n.listings) != maxIdleIndexes {
		t.Errorf("%d indexes and %d listings are left", len(c.indexes), len(n.listings))
	}
}

// On a workstation, whatever it has seen before, pack breaks no whole GPU while a piece fits.
func TestPackKeepsWholeGPUsOnOneSmallNode(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	c := NewCluster(Pack)
	n := addNode(c, 64, map[resource.Name]int{resource.GPU: 4})
	var taken []Placement
	for step := range 3000 {
		if len(taken) > 0 && r.IntN(2) == 0 {
			at := r.IntN(len(taken))
			taken[at].Release()
			taken = slices.Delete(taken, at, at+1)
			continue
		}
		share := resource.One / resource.Amount(pick(r, 2, 3, 4, 7, 15))
		shape := c.Open(Need{Parts: []Part{{Request: resource.Request{CPUs: 1}.WithDevice(resource.GPU, share), Count: 1}}})
		shape.Observe()
		pieceFits := slices.ContainsFunc(n.spare.devices, func(left resource.Amount) bool { return left >= share && left < resource.One })
		for _, placement := range shape.Find(new(Cursor)) {
			if pieceFits && n.FreeOf(placement.Devices[0]) == resource.One {
				t.Fatalf("step %d: %v went to a whole GPU of %v", step, share, n.spare.devices)
			}
			placement.Allocate()
			taken = append(taken, placement)
		}
		shape.Close()
	}
	if pk := c.packer; len(pk.log) > 2*minEpoch {
		t.Errorf("the log of classes has grown to %d", len(pk.log))
	}
}
