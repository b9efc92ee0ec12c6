package sched

import (
	"slices"

	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/place"
	"github.com/allot/allot/internal/resource"
)

// variety is how the nodes of a partition have been seen to differ. Requests are
// told apart by no more than that, so that as many as can share a shape.
type variety struct {
	cards    []resource.Device // each model and size of GPU
	sliced   bool              // some GPU is a MIG slice
	mortal   bool              // some node is there only until a set time
	outdated bool              // some node's worker is of the release before
}

// acquaint takes note of what is new in an offer, and gives new shapes to the jobs that this tells apart.
func (s *Scheduler) acquaint(offer NodeSpec) {
	p := s.partition(offer.Partition)
	users := s.nameUsers(offer.Users)
	was := p.variety
	p.note(offer.offer())
	newCard, forAll := len(p.cards) > len(was.cards), p.sliced != was.sliced || p.mortal != was.mortal || p.outdated != was.outdated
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

func (v *variety) note(offer place.Offer) {
	v.mortal = v.mortal || !offer.Until.IsZero()
	v.outdated = v.outdated || offer.Outdated
	for _, d := range offer.Capacity.Devices {
		card := resource.Device{Model: d.Model, Memory: d.Memory}
		if d.Name == resource.GPU && d.Memory > 0 && !slices.Contains(v.cards, card) {
			v.cards = append(v.cards, card)
		}
		v.sliced = v.sliced || d.IsSlice()
	}
}

// part returns a role's part of a need. Until a task that asks by GPU memory has its
// card, queues and holds reckon with the largest share that it could come to.
func (v *variety) part(role job.Role, constraints place.Constraints) place.Part {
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

// age withdraws the nodes whose time runs short from the work that would outlast them.
func (s *Scheduler) age(p *partition) {
	for _, books := range p.cluster.Advance(s.now) {
		for _, h := range slices.Clone(s.nodes[books.Name].holds) {
			if !h.demand.shape.placer.Suits(books) {
				s.dropHold(h)
			}
		}
	}
}
