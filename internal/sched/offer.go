package sched

import (
	"maps"
	"slices"

	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched/place"
)

// A worker may come back with another offer: it has new flags, or has found other devices.
// That never ends a task. If the new offer has no place for an attempt that runs, the node
// keeps its old offer and takes no new work until those attempts have ended.

// changeOffer gives n the offer in spec, at once if it can. began reports whether the
// worker knows an attempt.
func (s *Scheduler) changeOffer(n *node, spec state.NodeSpec, began func(*attempt) bool) {
	if sameOffer(n.NodeSpec, spec) {
		if n.nextOffer != nil {
			s.changeAvailability(n, func() { n.nextOffer = nil })
		}
		return
	}
	s.lose(slices.DeleteFunc(s.displacedBy(n, spec), began), "node "+n.Name+" came back without its devices, or in another partition")
	holds, keepsHolds := slices.Clone(n.holds), n.holdsFit(spec)
	s.changeAvailability(n, func() { n.nextOffer = &spec })
	if !s.applyNextOffer(n) {
		s.changingOffer = append(without(s.changingOffer, n), n)
	} else if keepsHolds {
		// An upgrade or a new label must not let small work overtake what the node was held for.
		for _, h := range holds {
			s.restoreHold(h.HoldRecord)
		}
	}
}

// holdsFit reports whether n would still have all that its holds reserve, under the offer in spec.
func (n *node) holdsFit(spec state.NodeSpec) bool {
	held := 0
	for _, h := range n.holds {
		held += len(h.placements)
	}
	return n.Capacity.Equal(spec.Capacity) && (spec.MaxAttempts == 0 || held <= spec.MaxAttempts)
}

// applyNextOffers applies each pending offer that now has a place for all its node's attempts.
func (s *Scheduler) applyNextOffers() {
	s.changingOffer = slices.DeleteFunc(s.changingOffer, func(n *node) bool { return n.nextOffer == nil || s.applyNextOffer(n) })
}

// displacedBy returns n's attempts for which spec has no place.
func (s *Scheduler) displacedBy(n *node, spec state.NodeSpec) []*attempt {
	probe := place.NewCluster(s.cfg.Placement).Add(offerOf(spec), n.Seq)
	return slices.DeleteFunc(n.attemptsByID(), func(a *attempt) bool {
		_, err := probe.Placement(a.placement.Request, a.Devices)
		return err == nil && spec.Partition == n.Partition
	})
}

// applyNextOffer applies n's pending offer if that has a place for all of n's attempts, and reports
// whether it did.
func (s *Scheduler) applyNextOffer(n *node) bool {
	spec, was := *n.nextOffer, n.state
	if len(s.displacedBy(n, spec)) > 0 {
		return false
	}
	s.register(spec)
	s.setState(n, state.NodeDown)
	n.leavePartition()
	if n.Outdated && !spec.Outdated {
		n.UpgradedAfter = s.lastAttempt
	}
	n.NodeSpec, n.nextOffer = spec, nil
	n.enter(s.partition(spec.Partition))
	for _, a := range n.attempts {
		a.placement, _ = n.resources.Placement(a.placement.Request, a.Devices)
		a.placement.Allocate()
	}
	s.changeAvailability(n, func() { n.state, n.Down = was, was == state.NodeDown })
	s.observeDevices(n, n.deviceConditions)
	s.syncBooked(n)
	s.offersWithdrawn = true
	return true
}

func offerOf(spec state.NodeSpec) place.Offer {
	return place.Offer{
		Name: spec.Name, Labels: spec.Labels, Users: spec.Users, Capacity: spec.Capacity, Pool: spec.Pool, Until: spec.Until,
		MaxTasks: spec.MaxAttempts, Outdated: spec.Outdated, RunsImages: spec.RunsImages,
	}
}

func sameOffer(a, b state.NodeSpec) bool {
	return a.Partition == b.Partition && maps.Equal(a.Labels, b.Labels) && slices.Equal(a.Users, b.Users) &&
		a.Capacity.Equal(b.Capacity) && a.Pool == b.Pool && a.Until.Equal(b.Until) &&
		a.MaxAttempts == b.MaxAttempts && a.Outdated == b.Outdated && a.RunsImages == b.RunsImages
}
