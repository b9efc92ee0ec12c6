package pack

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestHolesAreWorthWhatTheyWouldSave(t *testing.T) {
	for _, c := range []struct {
		name  string
		tasks map[int]float64
		worth map[int]float64
	}{
		{"no fractions", nil, map[int]float64{500: 0, 1000: 1}},
		{"three to a GPU", map[int]float64{300: 9}, map[int]float64{299: 0, 300: 1.0 / 3, 700: 2.0 / 3}},
		{"0.3s ride free with 0.7s", map[int]float64{300: 5, 700: 9}, map[int]float64{300: 0, 699: 0, 700: 1}},
		{"0.3s outnumber 0.7s", map[int]float64{300: 20, 700: 2}, map[int]float64{300: 1.0 / 3, 700: 2.0 / 3}},
		{"fifteenths", map[int]float64{66: 30}, map[int]float64{533: 8.0 / 15}},
	} {
		var tasks [steps]float64
		for size, n := range c.tasks {
			tasks[size] = n
		}
		worth := priceHoles(&tasks)
		for left, want := range c.worth {
			if math.Abs(worth[left]-want) > 1e-6 {
				t.Errorf("%s: %d is worth %.3f, not %.3f", c.name, left, worth[left], want)
			}
		}
	}
}

// By duality the prices are right if no GPU can be filled for more than one, and
// they add up to at least the GPUs that the sizes would need as a liquid.
func TestPricesAreFeasibleAndBeatThePlainSizes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 100 {
		var tasks [steps]float64
		for range 1 + random.IntN(60) {
			tasks[1+random.IntN(steps-1)] += float64(1 + random.IntN(100))
		}
		sizes, counts, unit := distinctSizes(&tasks)
		fill := newKnapsack(sizes, steps/unit)
		prices := cuttingStockPrices(counts, fill)
		var priced, liquid float64
		for i, n := range counts {
			priced, liquid = priced+n*prices[i], liquid+n*float64(sizes[i]*unit)/steps
		}
		if _, dearest := fill.solve(prices); len(sizes) > maxSizes || dearest > 1+1e-5 || priced < liquid*(1-1e-4) {
			t.Fatalf("sizes %v: a GPU holds %v, and the prices add up to %v of %v", sizes, dearest, priced, liquid)
		}
	}
}

func TestOldDemandFadesAndMemoryIsBounded(t *testing.T) {
	var d Demand
	forecast := func() *Forecast { return d.Forecast(Request{GPUs: 1000}, slices.Values([]Node{})) }
	d.Add(Request{GPUs: 0.3, Models: AnyModel}, 10_000)
	if got := forecast().GPU(0.3).usable; got < 0.3 {
		t.Fatalf("among 0.3s, 0.3 is worth %v", got)
	}
	for i := range 5000 {
		d.Add(Request{GPUs: 0.7, Models: AnyModel}, 1)
		d.Add(Request{CPUs: float64(i), GPUs: 16, Models: Models(i + 1)}, 1)
		d.Forget(1000)
	}
	if got := forecast().GPU(0.3).usable; got > 1e-6 || len(d.wide) > maxWide || len(d.bound) > 64 {
		t.Errorf("among 0.7s, 0.3 is still worth %v; %d wide and %d bound requests are kept", got, len(d.wide), len(d.bound))
	}
}

func TestAModelThatRequestsNameGetsDear(t *testing.T) {
	var d Demand
	d.Add(Request{GPUs: 1, Models: 1 << 1}, 10)
	d.Add(Request{GPUs: 1, Models: AnyModel}, 90)
	prices := make([]float64, 2)
	d.ModelPrices([]float64{100, 100}, prices)
	plenty := prices[1]
	d.ModelPrices([]float64{100, 5}, prices)
	if prices[0] > plenty/10 || plenty <= 0 || prices[1] <= plenty {
		t.Errorf("the named model costs %v, then %v, and the other %v", plenty, prices[1], prices[0])
	}
}

func TestTheLastGPUsOfAnyModelAreDearOnceRequestsNameModels(t *testing.T) {
	var d Demand
	d.Add(Request{GPUs: 1, Models: AnyModel}, 1000)
	free, prices := []float64{1000, 1000, 2}, make([]float64, 3)
	d.ModelPrices(free, prices)
	if slices.Max(prices) != 0 {
		t.Errorf("no request names a model, and they cost %v", prices)
	}
	d.Add(Request{GPUs: 1, Models: 1 << 1}, 10)
	d.ModelPrices(free, prices)
	if prices[2] < 10*prices[1] {
		t.Errorf("the models cost %v", prices)
	}
}

func TestTheRoomiestNodeIsBrokenLast(t *testing.T) {
	var d Demand
	d.Add(Request{GPUs: 1, Models: AnyModel}, 1000)
	plain := Node{Model: 1, Installed: 8, CPUs: 96, GPUs: WholeGPUs(8)}
	roomy := plain
	roomy.CPUs = 128
	f := d.Forecast(Request{GPUs: 808}, slices.Values(append(slices.Repeat([]Node{plain}, 100), roomy)))
	breaking := func(n Node) float64 {
		before := f.Loss(&n)
		n.GPUs = WholeGPUs(7)
		return f.Loss(&n) - before
	}
	if breaking(roomy) < breaking(plain)+0.1 {
		t.Errorf("a GPU of the roomy node costs %v, and of a plain one %v", breaking(roomy), breaking(plain))
	}
}
