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

	MaxJobs        int // waiting or running in this leaf; more are refused
	MaxJobsPerUser int // the same, for each user
	MaxRunningJobs int // in this queue and all below it; more wait

	UserLimitFactor resource.Amount // one user holds at most this many times the guarantee
	MinUserPercent  int             // users with waiting work split the leaf evenly, down to this part each

	MaxGrace time.Duration
	Lifetime time.Duration // a job is ended this long after its submission
}

// Share is a queue's part of one partition. Both vectors have an entry for each
// resource that the partition has.
type Share struct {
	Guarantee resource.Vector
	Limit     resource.Vector
}
