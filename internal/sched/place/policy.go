// Package place indexes what is free on each node, and chooses where a request goes.
package place

// Policy chooses among the nodes and devices on which a request fits.
type Policy string

const (
	// Pack puts a task where it is likely to strand the least GPU, and a gang on
	// as few nodes as it can. Without GPUs it takes the fullest node and device that fit.
	Pack Policy = "pack"
	// RoundRobin places as Spark does: one task on each node in turn, on the
	// first device, in the string order of addresses, that has room.
	RoundRobin Policy = "round-robin"
)
