package state

import (
	"time"

	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
)

// Pool is a source of workers from another engine. Its partition's queues divide the most that it may
// grow to, and a job that only its workers could run is accepted.
type Pool struct {
	Name      string
	Partition string
	// Worker, Labels and Users are what each will offer. A request for a GPU's model
	// or memory counts on the pool only if Worker states that.
	Worker     resource.Capacity
	Labels     map[string]string
	Users      []string
	Submitters *queue.ACL // who may use it; nil for all
	MaxWorkers int
	Lifetime   time.Duration // of a worker; zero if the engine sets it no end
}

// Supply is the state of a pool's requests to its engine. It is not stored.
type Supply struct {
	Coming  int    // workers that have been asked for, and have not joined
	Stalled bool   // no more can be had for now, so other pools and evictions need not wait for it
	Note    string // the engine's own reason, if it has given one
}

// PoolPlan says how one pool should grow or shrink for the waiting work.
type PoolPlan struct {
	// Sets has the size of each set of further workers that the work could use, in the order of service.
	// The workers of one set are of use only together, as for a gang. Together with those that have joined
	// or are coming, they stay within MaxWorkers. A stalled pool gets no sets.
	Sets []int
	// Unwanted is how many of the coming workers the work would not use.
	Unwanted int
	// Idle lists the pool's nodes on which nothing runs, and that the work would not use. That holds until
	// the next Schedule.
	Idle []IdleNode
}

// IdleNode is a pool's node that has run nothing since some time.
type IdleNode struct {
	Name  string
	Since time.Time
}

// Shortage is what a borrowed worker ran out of, in the words of its attempts' notes.
type Shortage string

// The shortages.
const (
	OutOfMemory Shortage = "its whole worker ran out of memory"
	OutOfDisk   Shortage = "its whole worker ran out of disk"
	// HostOutOfDisk may be the doing of the engine's other tenants.
	HostOutOfDisk Shortage = "its worker's machine ran out of disk"
)
