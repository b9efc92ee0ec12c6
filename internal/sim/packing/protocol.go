package main

import (
	"math/rand/v2"

	"github.com/allot/allot/internal/model/resource"
)

const (
	fullLoad = 130 // percent of the GPUs, at which the paper's protocol ends

	churnLoad     = 95
	churnArrivals = 60_000 // of which the second half is measured
)

// score is how well a policy did. Every figure is a percentage.
type score struct {
	allocated    [fullLoad + 1]float64 // the GPU that is allocated, by offered load
	firstFailure float64               // the load at which a task that fits an empty node first fails
	multiGPU     float64               // the multi-GPU tasks that were placed, of those offered up to 100% load
	churn        float64               // GPU allocated, on average, while tasks come and go
}

func mean(scores []score) (m score) {
	n := float64(len(scores))
	for _, s := range scores {
		for load, allocated := range s.allocated {
			m.allocated[load] += allocated / n
		}
		m.firstFailure, m.multiGPU, m.churn = m.firstFailure+s.firstFailure/n, m.multiGPU+s.multiGPU/n, m.churn+s.churn/n
	}
	return m
}

func percent(part, whole resource.Amount) float64 { return 100 * float64(part) / float64(whole) }

// fill is the paper's protocol: tasks arrive one at a time and never leave. One
// that fits nowhere is dropped, but counts as offered.
func fill(t *trace, makePolicy func(*trace, []*machine) policy, seed uint64) (score, error) {
	random := rand.New(rand.NewPCG(seed, 0))
	c := newCluster(t, shuffled(random, t.nodes), makePolicy)
	capacity, empty := t.capacity(), emptyMachines(t.nodes)
	var result score
	var offered, wide, widePlaced resource.Amount
	reached := 0
	for _, s := range t.stream(random, fullLoad) {
		p, err := c.arrive(s)
		if err != nil {
			return score{}, err
		}
		offered += s.gpu.Amount
		load := percent(offered, capacity)
		if p.machine == nil && result.firstFailure == 0 && fitsAny(empty, s) {
			result.firstFailure = load
		}
		if s.gpu.Amount > resource.One && load <= 100 {
			wide++
			if p.machine != nil {
				widePlaced++
			}
		}
		for ; reached <= int(load); reached++ {
			result.allocated[reached] = percent(c.allocated, capacity)
		}
	}
	for ; reached <= fullLoad; reached++ {
		result.allocated[reached] = percent(c.allocated, capacity)
	}
	result.multiGPU = 100
	if wide > 0 {
		result.multiGPU = percent(widePlaced, wide)
	}
	return result, nil
}

// churn is not from the paper. Random tasks leave to keep the offered load at
// churnLoad; one that was dropped counts as offered until it leaves.
func churn(t *trace, makePolicy func(*trace, []*machine) policy, seed uint64) (allocated float64, err error) {
	random := rand.New(rand.NewPCG(seed, 1))
	c := newCluster(t, shuffled(random, t.nodes), makePolicy)
	capacity := t.capacity()
	var present []placement
	var offered resource.Amount
	for arrival := range churnArrivals {
		for percent(offered, capacity) > churnLoad {
			at, last := random.IntN(len(present)), len(present)-1
			offered -= present[at].shape.gpu.Amount
			c.leave(present[at])
			present[at], present = present[last], present[:last]
		}
		p, err := c.arrive(t.tasks[random.IntN(len(t.tasks))])
		if err != nil {
			return 0, err
		}
		present, offered = append(present, p), offered+p.shape.gpu.Amount
		if arrival >= churnArrivals/2 {
			allocated += percent(c.allocated, capacity) / (churnArrivals / 2)
		}
	}
	return allocated, nil
}
