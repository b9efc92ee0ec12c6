package state

import (
	"time"

	"github.com/allot/allot/internal/model/resource"
)

// Account names one user's use of one leaf queue in one partition.
type Account struct{ Partition, Queue, User string }

// UsageRecord is the durable history of an account. Its key is Account.
type UsageRecord struct {
	Account

	Hours float64         // GPU-hours, each weighted by its decay
	Held  resource.Amount // the GPUs held from At on
	// At is when Hours was reckoned, by a clock that counts only the time for which a server has led. The
	// date plays no part, so setting it cannot corrupt history.
	At time.Duration

	Deleted bool // in a Ready: remove the record
}

// Standing is where a queue, or a user in a leaf, stands among its siblings for the next GPU.
type Standing struct {
	Account // User is empty for a queue

	Hours   float64 // decayed GPU-hours
	Held    resource.Amount
	Share   float64 // its due part of what it and its siblings use, by their weights
	Used    float64 // its part of their Hours
	Rank    int     // from 1 for the first served; zero in a FIFO leaf, where users have no order
	Waiting bool
	Excused bool // it has waited so long that its history is set aside for one start
}

// IdleWarning says that an attempt's GPUs have been idle for half of its queue's idle_timeout.
type IdleWarning struct {
	Attempt AttemptRecord
	Owner   string
	Since   time.Time // when they were last used
	Ends    time.Time // from when it may be ended for waiting work
}
