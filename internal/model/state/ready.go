package state

import (
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
)

// Ready is all that has changed since the last one. Each key is there at most
// once, with its latest state. Store the records in one transaction, and only
// then reply to anyone, or act on the rest.
type Ready struct {
	Jobs     []JobRecord
	Stages   []StageRecord
	Tasks    []TaskRecord
	Attempts []AttemptRecord // new ones in the order of their IDs
	Nodes    []NodeRecord
	Holds    []HoldRecord
	Bookings []BookingRecord
	Usage    []UsageRecord

	Respecified []job.ID // those of Jobs whose Spec has been replaced

	Orders  []Order
	Answers []BarrierAnswer
	Idle    []IdleWarning
}

// HasRecords reports whether there is anything to store.
func (r *Ready) HasRecords() bool {
	return len(r.Jobs)+len(r.Stages)+len(r.Tasks)+len(r.Attempts)+len(r.Nodes)+len(r.Holds)+len(r.Bookings)+len(r.Usage) > 0
}

// Order tells the worker of Attempt.Node what to do about one attempt. It may be
// repeated. One for a worker that is not connected may be dropped, since Join
// issues again what is still due.
type Order struct {
	// Attempt must stop within its Grace if it has a DesiredOutcome. For an orphan, only ID, Node,
	// DesiredOutcome and Note are set.
	Attempt AttemptRecord
	Time    time.Duration // its time limit, which the worker enforces
	Launch  *Launch       // nil in an order to stop
}

// Launch is what it takes to start an attempt.
type Launch struct {
	Owner   queue.User
	Spec    *job.Spec
	Members []Member // a gang's members by rank; shared between orders
	Port    int      // in a gang, zero tells rank 0 to choose; the others get their orders after SetPort
}

// Member is where one of a gang's members runs.
type Member struct {
	Placement
	Host string
}

// MaxBarrierValue bounds the bytes that one member brings to the barrier.
const MaxBarrierValue = 64 << 10

// BarrierAnswer ends one call of the barrier.
type BarrierAnswer struct {
	Node    string
	Attempt job.AttemptID
	Call    int
	Values  []string // by rank; shared between answers
	Failure string   // if set, there are no values
}
