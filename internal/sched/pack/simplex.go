package pack

import (
	"math"
	"slices"
)

const tolerance = 1e-7

// cuttingStockPrices solves "the fewest GPUs that hold so many of each size" as a
// linear program, and returns its dual values: a price in GPUs for each size.
//
// This is Gilmore and Gomory's method. A pattern is a way to fill one GPU, and a
// basis is one pattern for each size, with how many GPUs are filled each way. While
// the knapsack finds a pattern whose sizes are priced above one GPU, that enters.
func cuttingStockPrices(counts []float64, fill *knapsack) []float64 {
	b := newBasis(counts, fill)
	for range 20 * len(counts) {
		var pattern []float64
		var saving float64
		if cheapest := slices.Min(b.prices); cheapest < -tolerance {
			// A negative price means that it pays to make more of a size than is wanted.
			pattern, saving = make([]float64, len(counts)), -cheapest
			pattern[slices.Index(b.prices, cheapest)] = -1
		} else {
			pattern, saving = fill.solve(b.prices)
			saving--
		}
		if saving < tolerance || !b.enter(pattern, saving) {
			break
		}
	}
	return b.prices
}

type basis struct {
	inverse [][]float64 // of the matrix of its patterns
	gpus    []float64   // filled with each pattern
	prices  []float64   // at which each of its patterns is worth what it costs
}

// newBasis fills each GPU with one size alone.
func newBasis(counts []float64, fill *knapsack) *basis {
	b := &basis{}
	for i, size := range fill.sizes {
		perGPU := float64((len(fill.value) - 1) / size)
		row := make([]float64, len(counts))
		row[i] = 1 / perGPU
		// Unequal nudges keep ties from making the method go round in a circle.
		count := counts[i] * (1 + 1e-6*math.Sqrt(float64(i+1)))
		b.inverse, b.gpus, b.prices = append(b.inverse, row), append(b.gpus, count/perGPU), append(b.prices, 1/perGPU)
	}
	return b
}

// enter brings a pattern in, in place of the first that it uses up.
func (b *basis) enter(pattern []float64, saving float64) bool {
	replaces := make([]float64, len(pattern)) // GPUs of each present pattern, for one of the new
	leaving, gpus := -1, math.Inf(1)
	for i, row := range b.inverse {
		for j, n := range pattern {
			replaces[i] += row[j] * n
		}
		if replaces[i] > tolerance && b.gpus[i]/replaces[i] < gpus {
			leaving, gpus = i, b.gpus[i]/replaces[i]
		}
	}
	if leaving < 0 {
		return false
	}
	pivot := b.inverse[leaving]
	for j := range pivot {
		pivot[j] /= replaces[leaving]
		b.prices[j] -= saving * pivot[j]
	}
	for i, row := range b.inverse {
		if i != leaving {
			b.gpus[i] = max(0, b.gpus[i]-gpus*replaces[i])
			for j := range row {
				row[j] -= replaces[i] * pivot[j]
			}
		}
	}
	b.gpus[leaving] = gpus
	return true
}
