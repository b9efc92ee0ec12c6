package pack

import "slices"

const (
	// steps is the parts into which a GPU is divided here.
	steps = 1000
	// maxSizes bounds the distinct fractions that are priced. More are rounded together.
	maxSizes = 32
)

func step(gpu float64) int { return int(gpu*steps + 1e-6) }

// holes is what each remainder of a GPU is worth, as a part of a whole one.
type holes [steps + 1]float64

// priceHoles values each possible remainder of a GPU at the most valuable set of fractions that fits in
// it. A fraction's price is how many more GPUs the best packing of all fractions seen would need for
// one more of it. So 0.3 is expensive where 0.7s are few, and free where there are 0.7s whose GPUs it
// can share. A remainder that fits only free sizes is worth nothing.
func priceHoles(tasks *[steps]float64) *holes {
	sizes, counts, unit := distinctSizes(tasks)
	fill := newKnapsack(sizes, steps/unit)
	fill.solve(cuttingStockPrices(counts, fill))
	var worth holes
	for left := range steps {
		worth[left] = min(1, fill.value[left/unit])
	}
	worth[steps] = 1
	return &worth
}

// distinctSizes returns at most maxSizes sizes with their counts, in the largest
// unit that divides them all and a whole GPU.
func distinctSizes(tasks *[steps]float64) (sizes []int, counts []float64, unit int) {
	for _, grain := range []int{1, 10, 20, 40} {
		sizes, counts = nil, nil
		for size, n := range tasks {
			size = max(grain, size/grain*grain)
			switch last := len(sizes) - 1; {
			case n == 0:
			case last >= 0 && sizes[last] == size:
				counts[last] += n
			default:
				sizes, counts = append(sizes, size), append(counts, n)
			}
		}
		if len(sizes) <= maxSizes {
			break
		}
	}
	unit = steps
	for _, size := range sizes {
		for size != 0 {
			unit, size = size, unit%size
		}
	}
	for i := range sizes {
		sizes[i] /= unit
	}
	return sizes, counts, unit
}

// knapsack finds the most valuable set of sizes that fits in each amount of room.
type knapsack struct {
	sizes []int     // ascending
	value []float64 // by room
	last  []int     // by room: a size in the set, or -1 if it is empty
}

func newKnapsack(sizes []int, room int) *knapsack {
	return &knapsack{sizes, make([]float64, room+1), make([]int, room+1)}
}

// solve returns how many of each size the most valuable filling of a whole GPU has, and its value.
func (k *knapsack) solve(prices []float64) (pattern []float64, value float64) {
	for room := range k.value {
		k.value[room], k.last[room] = 0, -1
		fitting, _ := slices.BinarySearch(k.sizes, room+1)
		for i, size := range k.sizes[:fitting] {
			if with := k.value[room-size] + prices[i]; with > k.value[room] {
				k.value[room], k.last[room] = with, i
			}
		}
	}
	whole := len(k.value) - 1
	pattern = make([]float64, len(k.sizes))
	for room := whole; k.last[room] >= 0; room -= k.sizes[k.last[room]] {
		pattern[k.last[room]]++
	}
	return pattern, k.value[whole]
}
