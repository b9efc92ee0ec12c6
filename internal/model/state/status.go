package state

import (
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

// NodeState says whether a node takes work.
type NodeState string

// The states of a node.
const (
	NodeReady NodeState = "ready"
	NodeAway  NodeState = "away" // its worker is not connected, or is ending orphans; it keeps its attempts
	NodeDown  NodeState = "down" // it has no attempts, and the queues do not count on it

	// These are never a node's own state. They are shown in place of the above.
	NodeDraining NodeState = "draining"
	NodeDrained  NodeState = "drained"
	NodeSetAside NodeState = "set-aside"
	NodeSuspect  NodeState = "suspect"
)

// DeviceState says whether a device takes work.
type DeviceState string

// The states of a device.
const (
	DeviceReady    DeviceState = "ready"
	DeviceFaulty   DeviceState = "faulty"
	DeviceDraining DeviceState = "draining"
	DeviceDrained  DeviceState = "drained"
)

// NodeStatus is a node and its use.
type NodeStatus struct {
	NodeSpec
	State       NodeState
	Connected   bool
	Incarnation string // see Report
	Note        string // why it takes no work, and what is stuck there
	Attempts    int
	FreeCPUs    resource.Amount
	FreeMemory  resource.MiB
	Devices     []DeviceStatus // parallel to Capacity.Devices
}

// DeviceStatus is a device and its use.
type DeviceStatus struct {
	resource.Device
	State   DeviceState
	Note    string          // why it is faulty or drained
	Free    resource.Amount // held or not
	Foreign resource.Amount // in use outside this cluster
	Holder  string          // by whom
	HeldFor []job.ID
	Jobs    []job.ID // with attempts on it
	Shares  []Share  // the oldest first
}

// Share is one attempt's part of a device.
type Share struct {
	Job    job.ID
	Owner  string
	Stage  string
	Task   int // its index
	Amount resource.Amount
}

// QueueStatus is one queue's part of one partition.
type QueueStatus struct {
	Path         string
	Partition    string
	Leaf         bool
	Draining     bool // removed from the tree, and kept until its jobs end
	Stopped      bool // it, or a queue above it, refuses new jobs
	Guarantee    resource.Vector
	Limit        resource.Vector
	Used         resource.Vector
	Borrowed     resource.Vector // the part of Used beyond Guarantee
	Waiting      resource.Vector // what its waiting tasks ask for
	RunningTasks int
	WaitingTasks int
}

// Reason is the first rule that keeps a stage's tasks waiting.
type Reason string

// The reasons, in the order in which they are looked for.
const (
	Dependency     Reason = "dependency"
	BeginTime      Reason = "begin-time"
	Paused         Reason = "paused"
	RetryDelay     Reason = "retry-delay"
	Growth         Reason = "growth"
	NoNodes        Reason = "no-nodes"
	NeverFits      Reason = "never-fits"
	QueueLimit     Reason = "queue-limit"
	Evicting       Reason = "evicting"
	AwaitingWorker Reason = "awaiting-worker"
	Behind         Reason = "behind"
	HeldForOther   Reason = "held-for-other"
	Booked         Reason = "booked"
	ForeignUse     Reason = "foreign-use"
	Insufficient   Reason = "insufficient"
	Fragmented     Reason = "fragmented"
)

// Wait says why a stage's tasks wait.
type Wait struct {
	Stage   string
	Tasks   int
	Reason  Reason
	Message string
}
