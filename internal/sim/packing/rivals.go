package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/allot/allot/internal/model/resource"
)

type contender struct {
	name string
	make func(*trace, []*machine) policy
}

// policies ends with FGD and pack, which the table compares in full.
var policies = []contender{{"first-fit", firstFit}, {"best-fit", bestFit}, {"FGD", fgd}, {"pack", throughTheCore}}

func firstFit(_ *trace, machines []*machine) policy {
	return func(s *shape) placement {
		for _, m := range machines {
			if m.fits(s) {
				return placement{machine: m, gpus: m.firstGPUs(s)}
			}
		}
		return placement{}
	}
}

// rating is a machine's score for a shape, and the GPUs that earn it.
type rating struct {
	score   float64
	gpus    []int
	version int // the machine's version when it was rated, plus one
}

// highestScore takes the machine that rate scores highest, and the first among equals.
func highestScore(t *trace, machines []*machine, rate func(*machine, *shape) rating) policy {
	ratings := make([][]rating, len(t.shapes))
	return func(s *shape) (p placement) {
		if ratings[s.id] == nil {
			ratings[s.id] = make([]rating, len(machines))
		}
		best := math.Inf(-1)
		for i, m := range machines {
			r := &ratings[s.id][i]
			if r.version != m.version+1 {
				*r = (rating{score: math.Inf(-1)})
				if m.fits(s) {
					*r = rate(m, s)
				}
				r.version = m.version + 1
			}
			if r.score > best {
				best, p = r.score, placement{machine: m, gpus: r.gpus}
			}
		}
		return p
	}
}

// bestFit is the paper's best fit. It takes the machine with the least left over, counted as CPUs / 128
// plus GPUs / 8 and scored from 0 to 100, and on it the tightest GPU.
func bestFit(t *trace, machines []*machine) policy {
	return highestScore(t, machines, func(m *machine, s *shape) rating {
		left := ((m.cpus-s.cpus).Float()/128 + (m.freeGPU()-s.gpu.Amount).Float()/8) / 2
		gpus := m.firstGPUs(s)
		for i, free := range m.gpus {
			if len(gpus) == 1 && free >= s.gpu.Share() && free < m.gpus[gpus[0]] {
				gpus[0] = i
			}
		}
		return rating{score: math.Floor(100 * (1 - left)), gpus: gpus}
	})
}

// fgd is Fragmentation Gradient Descent. It takes the placement that most reduces the free GPU that a
// random task could not use, scored from 0 to 100.
func fgd(t *trace, machines []*machine) policy {
	mix := typicalTasks(t)
	return highestScore(t, machines, func(m *machine, s *shape) rating {
		choices := [][]int{m.firstGPUs(s)}
		for i, free := range m.gpus {
			if s.gpu.Amount%resource.One != 0 && free >= s.gpu.Amount && slices.Index(m.gpus, free) == i && i != choices[0][0] {
				choices = append(choices, []int{i})
			}
		}
		before, best := unusable(m, mix), rating{score: -1}
		for _, gpus := range choices {
			after := *m
			after.gpus = slices.Clone(m.gpus)
			placement{shape: s, machine: &after, gpus: gpus}.allocate(+1)
			if score := math.Floor(100 / (1 + math.Exp(unusable(&after, mix)-before))); score > best.score {
				best = rating{score: score, gpus: gpus}
			}
		}
		return best
	})
}

type typical struct {
	shape
	share float64
}

// typicalTasks returns what FGD is told in advance: the commonest requests of the
// whole trace, memory aside, that make up 95% of its tasks.
func typicalTasks(t *trace) []typical {
	var mix []typical
	positions := map[string]int{}
	for _, s := range t.tasks {
		key := fmt.Sprint(s.cpus, s.gpu.Amount, slices.Compact(slices.Sorted(slices.Values(s.models))))
		if _, known := positions[key]; !known {
			positions[key], mix = len(mix), append(mix, typical{shape: shape{cpus: s.cpus, gpu: s.gpu, models: s.models}})
		}
		mix[positions[key]].share++
	}
	slices.SortStableFunc(mix, func(a, b typical) int { return cmp.Compare(b.share, a.share) })
	kept, tasks := 0, 0.0
	for ; tasks < 0.95*float64(len(t.tasks)); kept++ {
		tasks += mix[kept].share
	}
	for i := range mix {
		mix[i].share /= tasks
	}
	return mix[:kept]
}

func unusable(m *machine, mix []typical) (gpus float64) {
	free := m.freeGPU()
	for i := range mix {
		s, lost := &mix[i].shape, free
		if s.gpu.Amount > 0 && m.fits(s) {
			lost = 0
			for _, left := range m.gpus {
				if left < s.gpu.Share() {
					lost += left
				}
			}
		}
		gpus += mix[i].share * lost.Float()
	}
	return gpus
}
