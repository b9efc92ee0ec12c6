package sched

import (
	"slices"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched/place"
)

// nodeTraits records the ways in which a partition's nodes differ. A request's constraints mention only
// these, so that as many requests as possible share a shape.
type nodeTraits struct {
	cards    []resource.Device // each model and size of GPU
	sliced   bool              // some GPU is a MIG slice
	expiring bool              // some node is there only until a set time
	outdated bool              // some node's worker is of the release before
}

// register records any trait or user name that is new in an offer. Jobs whose constraints now differ
// get new shapes.
func (s *Scheduler) register(offer state.NodeSpec) {
	p := s.partition(offer.Partition)
	users := s.nameUsers(offer.Users)
	was := p.nodeTraits
	p.note(offerOf(offer))
	newCard, forAll := len(p.cards) > len(was.cards), p.sliced != was.sliced || p.expiring != was.expiring || p.outdated != was.outdated
	if len(users) == 0 && !newCard && !forAll {
		return
	}
	s.rebind(slices.DeleteFunc(s.liveJobs(), func(j *jobState) bool {
		return !forAll && !slices.Contains(users, j.Owner.Name) && (!newCard || !slices.ContainsFunc(j.stages, (*stage).byGPUMemory))
	}), func() {})
}

// nameUsers returns those of the users whom no offer has named before.
func (s *Scheduler) nameUsers(users []string) (fresh []string) {
	for _, user := range users {
		if !s.namedUsers[user] {
			s.namedUsers[user], fresh = true, append(fresh, user)
		}
	}
	return fresh
}

func (v *nodeTraits) note(offer place.Offer) {
	v.expiring = v.expiring || !offer.Until.IsZero()
	v.outdated = v.outdated || offer.Outdated
	for _, d := range offer.Capacity.Devices {
		card := resource.Device{Model: d.Model, Memory: d.Memory}
		if d.Name == resource.GPU && d.Memory > 0 && !slices.Contains(v.cards, card) {
			v.cards = append(v.cards, card)
		}
		v.sliced = v.sliced || d.IsSlice()
	}
}

// part returns a role's part of a place.Need. A task that asks by GPU memory takes a share that depends
// on its card. Until it is placed, quotas and holds count the largest share that it could take.
func (v *nodeTraits) part(role job.Role, constraints place.Constraints) place.Part {
	part := place.Part{Request: role.Resources, Count: 1}
	if !part.Request.ByGPUMemory() {
		return part
	}
	least, most := resource.One, resource.Amount(1)
	for _, card := range v.cards {
		if constraints.AllowsGPU(card, part.Request.GPUMemory) {
			share := part.Request.ShareOf(card.Memory)
			least, most = min(least, share), max(most, share)
		}
	}
	part.Request, part.LeastShare = part.Request.WithDevice(resource.GPU, most), min(least, most)
	return part
}

func (st *stage) byGPUMemory() bool {
	return slices.ContainsFunc(st.roles, func(r role) bool { return r.Resources.ByGPUMemory() })
}

// dropExpiringHolds advances the time in p's cluster, and drops the holds on nodes that will end too
// soon for the held work.
func (s *Scheduler) dropExpiringHolds(p *partition) {
	for _, resources := range p.cluster.Advance(s.now) {
		for _, h := range slices.Clone(s.nodes[resources.Name].holds) {
			if !h.demand.shape.placer.Suits(resources) {
				s.dropHold(h)
			}
		}
	}
}
