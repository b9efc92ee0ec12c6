package sched

import (
	"maps"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/queue"
)

// A queue that is created on demand exists while it has jobs, and a little longer. So nothing about it is
// stored: a restart or a reload creates those that the live jobs are in.

// createdQueueLinger spares a user who runs one job after another the cost of changing the tree each time,
// which grows with the number of live jobs.
const createdQueueLinger = 5 * time.Minute

// emptyQueues knows when the created queues lost their last jobs.
type emptyQueues struct {
	since map[string]time.Time
	timer timer
}

// ensureQueue creates the leaf that the tree has routed a job to, unless it exists. An event that is then
// refused must call undo.
func (s *Scheduler) ensureQueue(leaf *queue.Queue) (undo func()) {
	before := s.cfg.Queues
	if before.Lookup(leaf.Path) != nil {
		return func() {}
	}
	s.setTree(before.With(append(before.CreatedLeaves(), leaf.Path)))
	return func() { s.setTree(before) }
}

func (s *Scheduler) setTree(tree *queue.Tree) {
	s.rebind(s.liveJobs(), func() {
		s.cfg.Queues = tree
		s.dropQuotas()
	})
}

// noteLeft must be called when a job may leave a leaf for good.
func (s *Scheduler) noteLeft(leaf *queue.Queue) {
	if !leaf.Created {
		return
	}
	s.empty.since[leaf.Path] = s.now
	if !s.empty.timer.isSet() {
		s.timers.set(&s.empty.timer, s.now.Add(createdQueueLinger), s.removeEmptyQueues)
	}
}

func (s *Scheduler) removeEmptyQueues() {
	tree, expired, next := s.cfg.Queues, map[string]bool{}, never
	maps.DeleteFunc(s.empty.since, func(path string, since time.Time) bool {
		if q := tree.Lookup(path); q == nil || !q.Created || s.queues.all[q.Index].jobs > 0 {
			return true
		}
		if end := since.Add(createdQueueLinger); end.After(s.now) {
			next = earlier(next, end)
		} else {
			expired[path] = true
		}
		return expired[path]
	})
	if len(expired) > 0 {
		s.setTree(tree.With(slices.DeleteFunc(tree.CreatedLeaves(), func(path string) bool { return expired[path] })))
	}
	if next != never {
		s.timers.set(&s.empty.timer, next, s.removeEmptyQueues)
	}
}
