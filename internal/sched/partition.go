package sched

import (
	"time"

	"github.com/allot/allot/internal/place"
	"github.com/allot/allot/internal/resource"
)

// partition is a set of nodes that the queues divide among themselves, with the
// work that waits for them. Nothing is shared between partitions.
type partition struct {
	name    string
	nodes   []*node        // by Seq
	cluster *place.Cluster // the nodes as they are
	ideal   *place.Cluster // the same nodes, all up and empty, and what its pools may add: what could ever fit
	pools   []*pool
	variety

	total     resource.Vector // of its own nodes that are not down, and of the most that its pools may grow to
	undivided bool            // total has changed since the accounts got their shares
	accounts  []*account      // by Queue.Index

	// Versions tell a shape when what it has learnt is out of date.
	idealVersion int // of the set of nodes
	holdVersion  int // of the nodes' states and the holds

	shapes   map[string]*shape
	measures []*measure
	lanes    bag[*lane]
	news
	holdings

	unreviewed  bool
	reviewedAt  time.Time
	reviewTimer timer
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
			name: name, cluster: place.NewCluster(s.cfg.Placement), ideal: place.NewCluster(s.cfg.Placement),
			total: resource.Vector{}, undivided: true, idealVersion: 1, holdVersion: 1, shapes: map[string]*shape{},
		}
		s.partitions = append(s.partitions, p)
	}
	return p
}

// resize adds a node's capacity, so many times, to what the queues divide.
func (p *partition) resize(capacity resource.Vector, times int) {
	for name, amount := range capacity {
		if p.total[name] += amount * resource.Amount(times); p.total[name] == 0 {
			delete(p.total, name)
		}
	}
	p.undivided, p.unreviewed = true, true
}

// attemptsOn returns the attempts on those of the nodes that may be given work.
func attemptsOn(nodes []*node) (all []*attempt) {
	for _, n := range nodes {
		if n.offered() {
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
