package device

import (
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

// Unknown stands for a reading that the driver did not give.
const Unknown = -1

// Card is the state of one GPU or MIG slice.
type Card struct {
	Device resource.Device // as the node offers it
	Health
	Exclusive   bool         // it takes one process at a time
	Used        resource.MiB // by all processes, listed or not; or Unknown
	Utilisation int          // in percent, of the whole card; or Unknown
	Processes   []Process
	// Hidden is set if Processes may lack the attempts' own: the driver gave no list, or
	// memory that no listed process holds has grown since the card was idle.
	Hidden bool
	// Intruders are the attempts that use it though they were not given it.
	Intruders []job.AttemptID

	Events []Event // those since the last sample
}

// Health is a card's fitness for work. Its zero value is a card that is well.
type Health struct {
	Fault string // why it is unfit, even for the tasks that are on it
	Drain string // why it is to take no more tasks, though those on it may finish
	// AwaitsReset is set if it answers, and only a reset or a reboot will make it well.
	AwaitsReset bool
}

// Event is an error on a card, which may explain why a task fails.
type Event struct {
	What string
	PID  int // or Unknown
	// OfCard is set if the card was at fault, and not the program.
	OfCard bool
}

// Process is one process's use of a card.
type Process struct {
	// PID is as the driver gives it, perhaps from another pid namespace. Never signal it.
	PID    int
	Name   string
	Memory resource.MiB // or Unknown
	// Attempt is zero unless the process is known to belong to an attempt that runs on this node.
	Attempt job.AttemptID

	// Host is set if the card was given not to Attempt, but to this other member of its gang.
	Host job.AttemptID
}
