package device

import (
	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/resource"
)

// Unknown stands for a reading that the driver did not give.
const Unknown = -1

// Sample is one look at the GPUs that a node offers.
type Sample struct {
	// Cards leaves out the GPUs of which nothing could be learnt this time.
	Cards []Card
}

// Card is the state of one GPU or MIG slice.
type Card struct {
	Device      resource.Device // as the node offers it
	Fault       string          // why it is unfit for work; empty if it is well
	Used        resource.MiB    // by all processes, listed or not; or Unknown
	Utilisation int             // in percent, of the whole card; or Unknown
	Processes   []Process
	// Hidden is set if memory that no listed process holds has grown since the card was
	// idle: the driver may not list the attempts' own.
	Hidden bool
}

// Process is one process's hold on a card.
type Process struct {
	// PID is as the driver gives it, perhaps from another pid namespace. Never signal it.
	PID    int
	Name   string
	Memory resource.MiB // or Unknown
	// Attempt is zero unless the process is known to belong to an attempt that runs on this node.
	Attempt job.AttemptID
}
