package live

import (
	"maps"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

// Holding is what the running attempts of one job have.
type Holding struct {
	GPUs  resource.Amount
	Nodes []string // in no order

	// IdleGPUs are those of the attempts that use none of theirs. IdleFor is the longest that one has not.
	IdleGPUs resource.Amount
	IdleFor  time.Duration
}

// tally is kept up as a job's attempts start and end, so that a list of jobs need not visit them all.
type tally struct {
	gpus  resource.Amount
	nodes map[string]int             // how many attempts each has, if any
	idle  map[job.AttemptID]*Attempt // those whose GPUs are idle
}

// Holding returns what a job holds now.
func (l *Attempts) Holding(id job.ID) Holding {
	l.mu.RLock()
	defer l.mu.RUnlock()
	t := l.byJob[id]
	if t == nil {
		return Holding{}
	}
	held := Holding{GPUs: t.gpus, Nodes: slices.AppendSeq(make([]string, 0, len(t.nodes)), maps.Keys(t.nodes))}
	for _, attempt := range t.idle {
		held.IdleGPUs, held.IdleFor = held.IdleGPUs+attempt.GPUs, max(held.IdleFor, attempt.Use().GPUIdleFor)
	}
	return held
}

func (l *Attempts) add(id job.AttemptID, a *Attempt) {
	t := l.byJob[a.Job]
	if t == nil {
		t = &tally{nodes: map[string]int{}}
		l.byJob[a.Job] = t
	}
	l.byID[id] = a
	t.gpus += a.GPUs
	t.nodes[a.Node]++
}

func (l *Attempts) remove(id job.AttemptID, a *Attempt) {
	t := l.byJob[a.Job]
	delete(l.byID, id)
	delete(t.idle, id)
	t.gpus -= a.GPUs
	if t.nodes[a.Node] > 1 {
		t.nodes[a.Node]--
	} else {
		delete(t.nodes, a.Node)
	}
	if len(t.nodes) == 0 {
		delete(l.byJob, a.Job)
	}
}

// noteIdleness must follow a report that an attempt is idle, or no longer is. It takes the lock.
func (l *Attempts) noteIdleness(id job.AttemptID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := l.byID[id]
	if a == nil {
		return
	}
	switch t := l.byJob[a.Job]; {
	case a.Use().GPUIdleFor <= 0:
		delete(t.idle, id)
	case t.idle == nil:
		t.idle = map[job.AttemptID]*Attempt{id: a}
	default:
		t.idle[id] = a
	}
}
