package sched

import (
	"iter"
	"slices"

	"github.com/allot/allot/internal/sched/place"
)

// whatIf finds out what would fit if some attempts were gone. It releases them on the real nodes, and
// allocates them again before it returns.
type whatIf struct {
	placer *place.Shape
	// allowed, if set, is a further condition for fitting. The attempts are then taken out of their quotas
	// too, so that it can test limits.
	allowed func() bool

	tally *place.Tally
}

// makeRoom releases groups of attempts in the order given until the shape fits. Then it puts back, last
// first, every group that the shape does not need gone. It returns the shape's placements, or nil, and
// the positions of the groups that must go.
func (w *whatIf) makeRoom(groups iter.Seq[[]*attempt]) (placements []place.Placement, needed []int) {
	w.tally = w.placer.Tally()
	var gone [][]*attempt
	fits := w.fits()
	for group := range groups {
		if fits {
			break
		}
		w.move(group, -1)
		gone, fits = append(gone, group), w.fits()
	}
	for i, group := range slices.Backward(gone) {
		w.move(group, +1)
		if fits && !w.fits() {
			w.move(group, -1)
			needed = append(needed, i)
		}
	}
	if fits {
		placements = w.placer.Find(new(place.Cursor))
	}
	for _, i := range needed {
		w.move(gone[i], +1)
	}
	return placements, needed
}

func (w *whatIf) fits() bool { return w.tally.Fits() && (w.allowed == nil || w.allowed()) }

// move releases a group with sign -1, and allocates it again with +1.
func (w *whatIf) move(group []*attempt, sign int) {
	for _, a := range group {
		if sign < 0 {
			a.placement.Release()
		} else {
			a.placement.Allocate()
		}
		w.tally.Recount(a.placement.Node)
		if w.allowed != nil {
			a.addToQuotas(sign)
		}
	}
}

// maxTentativeStarts bounds a simulation of tasks that ask for almost nothing, of which millions could
// fit.
const maxTentativeStarts = 100_000

// tentative allocates resources and quota for starts that have not happened, so that the next simulated
// start sees what they would leave. undo takes it all back.
type tentative struct {
	placements []place.Placement
	starts     []*demand
}

func (tried *tentative) allocate(d *demand, placements []place.Placement) {
	for _, placement := range placements {
		placement.Allocate()
	}
	tried.placements, tried.starts = append(tried.placements, placements...), append(tried.starts, d)
	d.quota.add(d.stage, d.shape.load, +1)
}

func (tried *tentative) exhausted() bool { return len(tried.starts) >= maxTentativeStarts }

func (tried *tentative) undo() {
	for _, placement := range tried.placements {
		placement.Release()
	}
	for _, d := range tried.starts {
		d.quota.add(d.stage, d.shape.load, -1)
	}
	*tried = tentative{}
}
