package pack

import "math"

// ratios is a histogram of how much of one resource, CPUs or memory, requests need for each GPU or each task. It has
// eight buckets for each doubling, from 1/64 up.
type ratios struct {
	gpus    [ratioBuckets]float64
	perNeed [ratioBuckets]float64 // the same, each divided by its need
}

const ratioBuckets = 8 * 20

// bucket relies on a positive float's bits rising with its logarithm.
func bucket(ratio float64) int {
	const mantissaBitsDropped = 52 - 3
	at := int(math.Float64bits(ratio)>>mantissaBitsDropped) - int(math.Float64bits(1.0/64)>>mantissaBitsDropped)
	return min(max(at, 0), ratioBuckets-1)
}

func (r *ratios) add(need, gpus float64) {
	if need > 0 {
		r.gpus[bucket(need)] += gpus
		r.perNeed[bucket(need)] += gpus / need
	}
}

// shortfall holds the sums of ratios from each bucket up, as parts of all GPU demand.
type shortfall ratios

func (r ratios) shortfall(total float64) *shortfall {
	var gpus, perNeed float64
	for i := ratioBuckets - 1; i >= 0; i-- {
		gpus, perNeed = gpus+r.gpus[i]/total, perNeed+r.perNeed[i]/total
		r.gpus[i], r.perNeed[i] = gpus, perNeed
	}
	return (*shortfall)(&r)
}

// at returns the part of a node's GPUs that would idle, on average over the demand,
// if it had this much for each. A request that needs twice that leaves half idle.
func (s *shortfall) at(have float64) float64 {
	i := bucket(have)
	return max(0, s.gpus[i]-have*s.perNeed[i])
}

// above returns the part of the demand that needs more than have.
func (s *shortfall) above(have float64) float64 {
	return s.gpus[min(bucket(have)+1, ratioBuckets-1)]
}
