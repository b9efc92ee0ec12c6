// Package queue is the tree that divides a partition among teams: who may
// submit where, and what each queue is guaranteed and limited to.
package queue

import (
	"time"

	"github.com/allot/allot/internal/model/resource"
)

// User is who submits or changes a job.
type User struct {
	Name   string
	Groups []string // the primary group first
}

// Order says which of a leaf's jobs is served next.
type Order string

// The orders.
const (
	Fair Order = "fair" // users take turns, each by priority and then by age
	FIFO Order = "fifo" // by priority, then by age
)

// Policy is how a queue treats its jobs, with inheritance already applied. In
// each limit, zero means none.
type Policy struct {
	Order             Order
	PreemptByPriority bool // a job may evict those of lower priority in its leaf
	DisablePreemption bool // its attempts are never evicted for a guarantee
	DefaultPriority   int32
	DefaultPartition  string // for stages that name none
	MaxPriority       *int32 // of a job; nil for no limit
	Priority          int32  // among siblings that are all within their guarantees, or all borrow, the highest is served first

	MaxJobs        int // waiting or running in this leaf; more are refused
	MaxJobsPerUser int // the same, for each user
	MaxRunningJobs int // in this queue and all below it; more wait

	UserLimitFactor resource.Amount // one user holds at most this many times the guarantee
	MinUserPercent  int             // users with waiting work split the leaf evenly, down to this part each

	UserWeights map[string]resource.Amount // scale those two rules, and a user's part in the fair order; one if absent
	UserLimit   resource.Vector            // the most that one user holds in this leaf, in each partition
	MaxTask     resource.Vector            // the most that one task may ask for

	DefaultTime    time.Duration // the time limit of a stage that has none; MaxTime if zero
	MaxTime        time.Duration
	RebalanceAfter time.Duration // work that has run this long may be evicted for a user who is far below its owner
	IdleTimeout    time.Duration // a task whose GPUs are unused for this long is ended, if that lets other work start
	MaxGrace       time.Duration
	Lifetime       time.Duration // a job is ended this long after its submission
}

// WeightOf returns a user's weight.
func (p *Policy) WeightOf(user string) resource.Amount {
	if weight, ok := p.UserWeights[user]; ok {
		return weight
	}
	return resource.One
}

// Share is a queue's part of one partition. Both vectors have an entry for each
// resource that the partition has.
type Share struct {
	Guarantee resource.Vector
	Limit     resource.Vector
}
