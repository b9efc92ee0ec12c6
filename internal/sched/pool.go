package sched

import (
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched/place"
)

// potentialTime is the time in partition.potential, which never advances.
var potentialTime time.Time

// templateSeq is above the Seq of any real node.
const templateSeq = 1 << 40

type pool struct {
	state.Pool
	state.Supply
	partition *partition
	joined    int
	templates []*place.Node  // in partition.potential, one for each worker that may still join
	firstSeq  int64          // the Seq of the first template
	sample    *place.Cluster // a cluster of one empty worker
}

// installPools replaces the pools by those of the configuration. No job may be bound.
func (s *Scheduler) installPools() {
	supplies := map[string]state.Supply{}
	for _, pl := range s.pools {
		supplies[pl.Name], pl.partition.pools = pl.Supply, nil
		pl.partition.resize(pl.Worker.Vector(), -pl.MaxWorkers)
		pl.keepTemplates(0)
	}
	s.pools, s.offersWithdrawn = nil, len(s.pools) > 0 || s.offersWithdrawn
	for i, settings := range s.cfg.Pools {
		p := s.partition(settings.Partition)
		pl := &pool{Pool: settings, Supply: supplies[settings.Name], partition: p, firstSeq: int64(i+1) * templateSeq, sample: place.NewCluster(place.RoundRobin)}
		s.pools, p.pools = append(s.pools, pl), append(p.pools, pl)
		s.nameUsers(pl.Users)
		p.note(pl.offer(s.now))
		p.resize(pl.Worker.Vector(), pl.MaxWorkers)
		pl.sample.Add(pl.offer(potentialTime), 1).SetOpen(true)
		for _, n := range p.nodes {
			if n.Pool == pl.Name {
				pl.joined++
			}
		}
		pl.keepTemplates(pl.room())
	}
}

// SetSupply tells the core the state of a pool's requests.
func (s *Scheduler) SetSupply(pool string, supply state.Supply) {
	if pl := findPool(s.pools, pool); pl != nil && pl.Supply != supply {
		pl.Supply, pl.partition.preemptionDue = supply, true
	}
}

func findPool(pools []*pool, name string) *pool {
	if at := slices.IndexFunc(pools, func(pl *pool) bool { return pl.Name == name }); at >= 0 {
		return pools[at]
	}
	return nil
}

// pool returns the pool that n came from. It is nil if n is not from a pool, or if that has been
// removed.
func (n *node) pool() *pool { return findPool(n.partition.pools, n.Pool) }

// leaving reports whether n is on its way back to its engine, which may end any process there.
func (n *node) leaving() bool { return n.Pool != "" && n.Drained }

// count adds to the workers that have joined pl, which may be nil.
func (pl *pool) count(workers int) {
	if pl != nil {
		pl.joined += workers
		pl.keepTemplates(pl.room())
	}
}

// room returns how many more workers may join.
func (pl *pool) room() int { return max(0, pl.MaxWorkers-pl.joined) }

func (pl *pool) keepTemplates(count int) {
	p := pl.partition
	for ; len(pl.templates) > count; pl.templates = pl.templates[:len(pl.templates)-1] {
		p.potential.Remove(pl.templates[len(pl.templates)-1])
	}
	for len(pl.templates) < count {
		template := p.potential.Add(pl.offer(potentialTime), pl.firstSeq+int64(len(pl.templates)))
		template.SetOpen(true)
		pl.templates = append(pl.templates, template)
	}
	p.potentialVersion++
}

// offer returns what a worker that is asked for at the given time will offer.
func (pl *pool) offer(asked time.Time) place.Offer {
	return place.Offer{Labels: pl.Labels, Users: pl.Users, Capacity: pl.Worker, Pool: pl.Name, Until: pl.endsAfter(asked)}
}

// endsAfter returns when a worker that is asked for at start will end, less the time that it takes to
// join. Without that margin, workers would be requested again and again for a task whose time limit
// equals their lifetime.
func (pl *pool) endsAfter(start time.Time) time.Time {
	if pl.Lifetime == 0 {
		return time.Time{}
	}
	return start.Add(pl.Lifetime - min(time.Minute, pl.Lifetime/10))
}

// suits reports whether an empty worker could take some member of need.
func (pl *pool) suits(need place.Need) bool {
	return slices.ContainsFunc(need.Parts, func(part place.Part) bool {
		part.Count = 1
		member := pl.sample.Open(place.Need{Constraints: need.Constraints, Parts: []place.Part{part}})
		defer member.Close()
		return member.Fits()
	})
}

// canProvisionFor reports whether a pool is sure to make room for sh, so that nothing need be evicted.
func (p *partition) canProvisionFor(sh *shape) bool {
	return slices.ContainsFunc(p.pools, func(pl *pool) bool {
		return !pl.Stalled && pl.room() >= sh.placer.Members() &&
			!slices.ContainsFunc(sh.need.Parts, func(part place.Part) bool {
				return !pl.suits(place.Need{Constraints: sh.need.Constraints, Parts: []place.Part{part}})
			})
	})
}

// describePools returns a clause on each pool that suits sh, and reports whether any of them may still
// grow.
func describePools(sh *shape) (clauses []string, growing bool) {
	for _, pl := range sh.partition.pools {
		if !pl.suits(sh.need) {
			continue
		}
		var clause string
		switch {
		case pl.room() == 0:
			clauses = append(clauses, fmt.Sprintf("pool %s has reached its max_workers of %d", pl.Name, pl.MaxWorkers))
			continue
		case pl.Coming == 1:
			clause = fmt.Sprintf("pool %s has 1 worker on its way", pl.Name)
		case pl.Coming > 1:
			clause = fmt.Sprintf("pool %s has %d workers on their way", pl.Name, pl.Coming)
		case pl.Stalled:
			clause = fmt.Sprintf("pool %s can get no worker for now", pl.Name)
		default:
			clause = fmt.Sprintf("pool %s may borrow %d more", pl.Name, pl.room())
		}
		if pl.Note != "" {
			clause += " (" + pl.Note + ")"
		}
		clauses, growing = append(clauses, clause), true
	}
	return clauses, growing
}
