// Package pack estimates how much GPU a node in a given state is likely to strand.
// The pack policy puts a task wherever that estimate rises least.
//
// The estimate is learnt from the requests seen: a [Demand] sums them up in fixed
// space, and now and then gives a [Forecast]. Amounts here are floats, in GPUs, CPUs
// and GiB. They only ever rank places in which a task has been found to fit exactly.
package pack

import (
	"cmp"
	"math"
	"slices"
)

// maxWide bounds the multi-GPU requests that are remembered. Each costs time in every estimate.
const maxWide = 12

// Models is a set of GPU models, a bit for each.
type Models uint64

// AnyModel is the set of all models.
const AnyModel = ^Models(0)

// Request is what a task asks for.
type Request struct {
	CPUs, Memory float64
	GPUs         float64 // a fraction of one, or a whole number
	Models       Models
}

// Demand is the recent requests for GPUs. The zero value has seen none.
type Demand struct {
	tasks float64
	gpus  float64 // the GPUs asked for in all; the fields below count parts of it

	fractions            [steps]float64      // tasks, by their thousandths of a GPU
	cpus, memory         ratios              // for each GPU
	taskCPUs, taskMemory ratios              // for each task of at most one GPU
	wide                 []weighted[Request] // for several GPUs, the heaviest first
	bound                []weighted[Models]  // the requests that name their models

	holes       *holes
	sinceSolved float64 // fractional tasks seen since the holes were last priced
	whenSolved  float64 // fractional tasks seen before that
}

// weighted is a kind of request, and the GPUs that it has asked for.
type weighted[T comparable] struct {
	kind T
	gpus float64
}

// Add records tasks that ask for r, whether or not they are placed.
func (d *Demand) Add(r Request, tasks int) {
	if r.GPUs == 0 {
		return
	}
	n := float64(tasks)
	gpus := n * r.GPUs
	d.tasks, d.gpus = d.tasks+n, d.gpus+gpus
	d.cpus.add(r.CPUs/r.GPUs, gpus)
	d.memory.add(r.Memory/r.GPUs, gpus)
	if r.GPUs <= 1 {
		d.taskCPUs.add(r.CPUs, gpus)
		d.taskMemory.add(r.Memory, gpus)
	}
	switch {
	case r.GPUs < 1:
		d.fractions[min(max(1, step(r.GPUs)), steps-1)] += n
		d.sinceSolved += n
	case r.GPUs > 1:
		d.wide = count(d.wide, Request{CPUs: math.Ceil(r.CPUs), GPUs: r.GPUs, Models: r.Models}, gpus, maxWide)
	}
	if r.Models != AnyModel {
		d.bound = count(d.bound, r.Models, gpus, 64)
	}
}

// count adds to a kind's weight. If the list is full, a new kind replaces the lightest one and inherits
// its weight, so that a kind which has become common always gets in.
func count[T comparable](list []weighted[T], kind T, gpus float64, most int) []weighted[T] {
	at := slices.IndexFunc(list, func(w weighted[T]) bool { return w.kind == kind })
	if at < 0 {
		if len(list) < most {
			list = append(list, weighted[T]{})
		}
		at = len(list) - 1
	}
	list[at] = weighted[T]{kind, list[at].gpus + gpus}
	slices.SortStableFunc(list[:at+1], func(a, b weighted[T]) int { return cmp.Compare(b.gpus, a.gpus) })
	return list
}

// Forget scales the past down until it weighs as much as the given number of tasks,
// so that what comes next counts for more.
func (d *Demand) Forget(tasks int) {
	keep := float64(tasks) / d.tasks
	if !(keep < 1) {
		return
	}
	d.tasks, d.gpus, d.whenSolved = d.tasks*keep, d.gpus*keep, d.whenSolved*keep
	fadeEach(d.fractions[:], keep)
	for _, r := range []*ratios{&d.cpus, &d.memory, &d.taskCPUs, &d.taskMemory} {
		fadeEach(r.gpus[:], keep)
		fadeEach(r.perNeed[:], keep)
	}
	d.wide, d.bound = fadeAll(d.wide, keep), fadeAll(d.bound, keep)
}

// fade scales a weight, and drops one that has become negligible.
func fade(weight, keep float64) float64 {
	weight *= keep
	if weight < 1e-6 {
		return 0
	}
	return weight
}

func fadeEach(weights []float64, keep float64) {
	for i := range weights {
		weights[i] = fade(weights[i], keep)
	}
}

func fadeAll[T comparable](list []weighted[T], keep float64) []weighted[T] {
	for i := range list {
		list[i].gpus = fade(list[i].gpus, keep)
	}
	return slices.DeleteFunc(list, func(w weighted[T]) bool { return w.gpus == 0 })
}
