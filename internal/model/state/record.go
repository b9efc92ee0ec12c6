// Package state holds the cluster's state as the scheduler hands it out: the records to
// store, the orders for workers, and the status that users see. It has no logic, so a
// package that only reads or stores these need not import the scheduler.
package state

import (
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
)

// JobRecord is the durable state of a job. Its key is ID.
type JobRecord struct {
	ID    job.ID
	Key   string // the submission's idempotency key, if it had one
	Owner queue.User
	Spec  *job.Spec // shared, and never changed; resizing a gang may replace it

	Queue    string // the leaf's path
	Priority int32
	Time     *time.Duration // if set, replaces the time limit of every stage
	Paused   bool

	Awaits        []job.ID  // the jobs that it still waits for, in order
	AwaitsFailure bool      // it runs only after a failure, and those that it has awaited so far succeeded
	NotBefore     time.Time // if set, it starts nothing earlier

	State        job.State // running while any attempt is
	DesiredState job.State // if set, the job is being stopped, and ends in this state
	Note         string    // why it was stopped or failed
	ExitCode     int       // what `allot run` exits with, once the job has ended

	Submitted time.Time
	Retried   time.Time // when a retry last brought it back from its end; zero if none has
	Started   time.Time // zero until its first attempt since then
	Ended     time.Time // zero until it ends
}

// Queued returns when the job last began to wait: at its submission, or at a retry after its end.
func (j *JobRecord) Queued() time.Time {
	if j.Retried.IsZero() {
		return j.Submitted
	}
	return j.Retried
}

// StageRecord is the durable state of a stage. Its key is Job and Stage.
type StageRecord struct {
	Job   job.ID
	Stage int // its position in Spec.Stages

	State        job.State
	DesiredState job.State // if set, it starts nothing more, and ends in this state
	Note         string    // why it was stopped
	ExitCode     int       // of its last attempt to end or, in a gang with a leader, the leader's
	Counts       job.Counts
	Skipped      bool // it was cancelled because nothing before it failed, which is no failure itself

	// Next is the lowest ordinal from which no task has been started. A task below it that has neither a
	// TaskRecord nor a running attempt has succeeded. In an elastic gang, a rank without a TaskRecord is absent.
	Next int
	// Since is when the stage became ready or last started a task. It is zero while the stage waits for
	// another stage or job.
	Since time.Time

	Gang GangRecord
}

// GangRecord is the part of a StageRecord that only a gang uses.
type GangRecord struct {
	Failures   int       // retries spent
	Restarting bool      // its members are being stopped, to start again together
	Port       int       // where its members meet; zero until rank 0 has chosen
	Grown      time.Time // when members were last added to it as it ran
}

// TaskRecord is the durable state of a task that the StageRecord's counts cannot describe: a gang's
// member, or a task that has failed, was cancelled or must run again. Its key is Job, Stage and
// Ordinal.
type TaskRecord struct {
	Job     job.ID
	Stage   int
	Ordinal int

	State      job.State
	Attempts   int       // started so far
	Failures   int       // retries spent
	NotBefore  time.Time // when its back-off ends
	Leaving    bool      // it is stopping because its gang was resized, and will then be absent
	Rebalanced bool      // it has been evicted for another user's share, which happens only once

	Placement Placement     // where it last ran
	Barrier   BarrierRecord // a member's calls in its latest attempt

	Deleted bool // in a Ready: remove the record
}

// BarrierRecord is where one member stands at its gang's barrier. An attempt
// numbers its calls from 1, and zero stands for none.
type BarrierRecord struct {
	Waiting      int // the call that waits for the other members
	WaitingValue string
	Passed       int // the latest call that every member joined
	PassedValue  string
}

// Placement is the node and the devices that one task is given.
type Placement struct {
	Node    string
	Devices []resource.Grant
}

// AttemptRecord is the durable state of an attempt. Its key is ID.
type AttemptRecord struct {
	ID      job.AttemptID
	Job     job.ID
	Stage   int
	Ordinal int
	Index   int // the task's number for users
	Number  int // among the task's attempts, from 1
	Placement

	Outcome        job.Outcome
	DesiredOutcome job.Outcome   // if set, it has been told to stop, and ends with this outcome
	Grace          time.Duration // between SIGTERM and SIGKILL
	ExitCode       *int          // nil while it runs, and if its process was lost or never began
	Note           string        // why it was stopped, or what went wrong

	Started time.Time
	Ended   time.Time // zero while it runs
	Use     job.Use   // once it has ended

	Printed int64 // its bytes of output, which the server fills in once it has ended
}

// NodeSpec is what a worker offers.
type NodeSpec struct {
	Name      string
	Host      string // where a gang's other members reach it
	Partition string
	Labels    map[string]string
	Users     []string // the only ones whose tasks it may run; empty for all
	Capacity  resource.Capacity
	Pool      string    // if it is borrowed
	Until     time.Time // if set, it takes no task whose time limit runs past that

	MaxAttempts int  // the most that it can run at once; zero for no limit
	Outdated    bool // its worker is of the release before, which cannot run every job
	RunsImages  bool
}

// NodeRecord is the durable state of a node. Its key is Name.
type NodeRecord struct {
	NodeSpec

	Seq         int64         // its place in the order of joining
	Incarnation string        // see Report; empty from a rollback of the store until the node joins
	Lease       time.Duration // see Report
	Down        bool          // its worker has left, or was silent for its lease
	// UpgradedAfter is the highest attempt ID that had been given out when its worker stopped being
	// Outdated. Attempts up to that one cannot be paused.
	UpgradedAfter job.AttemptID

	Drained    bool      // it gets no new work until it is resumed
	AsideUntil time.Time // if set, it is set aside, and gets no new work until then
	Note       string    // why it is drained or set aside

	DrainedDevices []DeviceDrain // replaced, never changed

	Deleted bool // in a Ready: remove the record
}

// DeviceDrain keeps new work off one device until it is resumed.
type DeviceDrain struct {
	Device resource.Grant
	Note   string
}

// HoldID numbers a hold.
type HoldID int64

// HoldRecord is the durable state of a hold. Its key is ID.
type HoldRecord struct {
	ID         HoldID
	Job        job.ID
	Stage      int
	Member     int         // the rank that waits to be replaced alone, or -1
	Nomination bool        // its placements are being freed by eviction
	Placements []Placement // empty if it reserves only headroom under a limit
	Since      time.Time

	Deleted bool // in a Ready: remove the record
}

// Stored is what Restore needs: the latest record under each key.
type Stored struct {
	LastJob     job.ID          // the highest ever given out
	LastAttempt job.AttemptID   // the highest ever given out
	LastBooking BookingID       // the highest ever given out
	Nodes       []NodeRecord    // by Seq
	Jobs        []StoredJob     // those that have not ended, by ID
	Holds       []HoldRecord    // by ID
	Bookings    []BookingRecord // by ID
	Usage       []UsageRecord
}

// StoredJob is one job's records.
type StoredJob struct {
	JobRecord

	Stages   []StageRecord   // by position
	Tasks    []TaskRecord    // by stage and ordinal
	Attempts []AttemptRecord // those still running, by ID
}
