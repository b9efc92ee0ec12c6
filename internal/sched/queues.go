package sched

import (
	"strings"

	"github.com/allot/allot/internal/model/queue"
)

// queues is the configured tree, and what is counted for each queue in all
// partitions together.
type queues struct {
	all      []*queueState // by Queue.Index; those that drain come last
	draining map[string]*queueState
	users    map[string]*jobLimit // each user's limit on running jobs
	preempts bool                 // some queue may evict
}

type queueState struct {
	*queue.Queue
	parent   *queueState
	draining bool

	jobs    int // that have not ended
	jobsOf  map[string]int
	running jobLimit
}

func newQueues(tree *queue.Tree) queues {
	qs := queues{draining: map[string]*queueState{}, users: map[string]*jobLimit{}, preempts: tree.HasGuarantees()}
	for _, q := range tree.Queues {
		qs.add(q)
		qs.preempts = qs.preempts || q.PreemptByPriority || q.RebalanceAfter > 0 || q.IdleTimeout > 0
	}
	return qs
}

func (qs *queues) add(q *queue.Queue) *queueState {
	state := &queueState{Queue: q, jobsOf: map[string]int{}, running: jobLimit{most: q.MaxRunningJobs, owner: "queue " + q.Path}}
	if q.Parent != nil {
		state.parent = qs.all[q.Parent.Index]
	}
	qs.all = append(qs.all, state)
	return state
}

// leaf returns the leaf queue at path. If a reload has removed it, leaf makes a draining queue with no
// guarantee, below the nearest parent that still exists.
func (s *Scheduler) leaf(path string) *queueState {
	qs, tree := &s.queues, s.cfg.Queues
	if q := tree.Lookup(path); q != nil && q.IsLeaf() {
		return qs.all[q.Index]
	}
	if qs.draining[path] == nil {
		parent := tree.Queues[0]
		for _, q := range tree.Queues {
			if !q.IsLeaf() && strings.HasPrefix(path+".", q.Path+".") {
				parent = q
			}
		}
		state := qs.add(&queue.Queue{Path: path, Index: len(qs.all), Parent: parent, Policy: queue.Policy{Order: queue.Fair}})
		state.draining, qs.draining[path] = true, state
	}
	return qs.draining[path]
}
