package sched

import (
	"time"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/sched/place"
)

// partition is a set of nodes that the queues divide among themselves, with the
// work that waits for them. Nothing is shared between partitions.
type partition struct {
	name    string
	nodes   []*node        // by Seq
	cluster *place.Cluster // the nodes as they are
	// potential has the same nodes as if all were up and empty, and a template for each worker that its
	// pools may add. It answers whether a request could ever fit.
	potential *place.Cluster
	pools     []*pool
	nodeTraits

	// total is the capacity that the queues divide: the nodes that count (see syncTotal), and the most
	// that each pool may grow to.
	total       resource.Vector
	sharesStale bool     // total has changed since the quotas were computed
	quotas      []*quota // by Queue.Index

	// A shape caches answers together with one of these versions. doc.go says what raises each.
	potentialVersion int // of the nodes in potential
	holdVersion      int // of the nodes' states and the holds

	shapes          map[string]*shape
	resourceClasses []*resourceClass
	classes         indexedSet[*demandClass]
	freedRoom
	holdLists

	preemptionDue   bool
	lastPreemption  time.Time
	preemptionTimer timer
	rebalanceTimer  timer
	expired         int // attempts that have been idle for too long

	growing []*gang // elastic gangs that would grow
	mayGrow bool    // something has changed since they last tried

	excused    *quota // see excuseStarved
	lastExcuse time.Time
}

func (s *Scheduler) findPartition(name string) *partition {
	for _, p := range s.partitions {
		if p.name == name {
			return p
		}
	}
	return nil
}

func (s *Scheduler) partition(name string) *partition {
	p := s.findPartition(name)
	if p == nil {
		p = &partition{
			name: name, cluster: place.NewCluster(s.cfg.Placement), potential: place.NewCluster(s.cfg.Placement),
			total: resource.Vector{}, sharesStale: true, potentialVersion: 1, holdVersion: 1, shapes: map[string]*shape{},
		}
		s.partitions = append(s.partitions, p)
	}
	return p
}

// resize adds capacity to the total that many times. A negative number removes it.
func (p *partition) resize(capacity resource.Vector, times int) {
	for name, amount := range capacity {
		p.total[name] += amount * resource.Amount(times)
		if p.total[name] == 0 {
			delete(p.total, name)
		}
	}
	p.sharesStale, p.preemptionDue = true, true
}

// attemptsOn returns the attempts on those of the nodes that may be given work.
func attemptsOn(nodes []*node) (all []*attempt) {
	for _, n := range nodes {
		if n.schedulable() {
			all = append(all, n.attempts...)
		}
	}
	return all
}

// phrase returns " in partition NAME", or nothing for the unnamed one.
func (p *partition) phrase() string {
	if p.name == "" {
		return ""
	}
	return " in partition " + p.name
}
