package sched

import (
	"errors"
	"slices"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/sched/place"
)

// withWholeNodes returns spec, or a copy in which each exclusive stage asks for all the CPUs and devices
// of one size of node. Such a stage runs only on nodes of that size, so queues count all that it takes.
func (s *Scheduler) withWholeNodes(spec *job.Spec, leaf *queue.Queue, user queue.User) (*job.Spec, error) {
	if !slices.ContainsFunc(spec.Stages, func(stage job.Stage) bool { return stage.Exclusive }) {
		return spec, nil
	}
	sized := *spec
	sized.Stages = slices.Clone(spec.Stages)
	for i := range sized.Stages {
		stage := &sized.Stages[i]
		if !stage.Exclusive {
			continue
		}
		p := s.findPartition(partitionOf(stage, leaf))
		if p == nil || p.isEmpty() {
			return nil, errors.New("it asks for whole nodes, and no node is known whose size it could take")
		}
		stage.Exclusive = false
		size, ok := commonestSize(p, s.stageNeed(p, stage, stage.Time, user))
		stage.Exclusive = true
		if !ok {
			continue // it will be refused with its shortfall
		}
		stage.Resources, stage.Roles = wholeNode(size, stage.Resources), slices.Clone(stage.Roles)
		for r := range stage.Roles {
			stage.Roles[r].Resources = wholeNode(size, stage.Roles[r].Resources)
		}
	}
	return &sized, nil
}

// commonestSize returns the capacity that most of the nodes have which could take any member of need. A
// pool counts as all the workers that it may have.
func commonestSize(p *partition, need place.Need) (best resource.Capacity, ok bool) {
	counts, most := map[string]int{}, 0
	for i, offer := range p.offers() {
		if !need.FitsAlone(*offer) {
			continue
		}
		key, nodes := place.SizeKey(offer.Capacity), 1
		if i >= len(p.nodes) {
			nodes = p.pools[i-len(p.nodes)].MaxWorkers
		}
		counts[key] += nodes
		if counts[key] > most {
			best, most = offer.Capacity, counts[key]
		}
	}
	return best, most > 0
}

// wholeNode returns request with all the CPUs and devices of a node.
func wholeNode(size resource.Capacity, request resource.Request) resource.Request {
	request.CPUs, request.Devices = size.CPUs, nil
	all := size.Vector()
	for _, name := range all.Names() {
		if name.IsDevice() {
			request = request.WithDevice(name, all[name])
		}
	}
	return request
}
