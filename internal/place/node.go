package place

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/allot/allot/internal/resource"
)

// Offer is what a node is, as far as placing goes.
type Offer struct {
	Name     string
	Labels   map[string]string
	Users    []string // the only ones whose tasks it runs; empty for all
	Capacity resource.Capacity
	Pool     string    // if it is borrowed
	Until    time.Time // if set, it takes nothing that would last beyond
	MaxTasks int       // the most that it runs at once; zero for no limit
	Outdated bool      // its worker is of the release before
}

// Node keeps the books of one worker's capacity. What is free and not held is
// spare, and only that is offered.
type Node struct {
	Offer

	cluster *Cluster
	seq     int64
	open    bool
	stale   bool // its listings are out of date
	// Spare amounts are negative while a hold waits for tasks to end.
	free, spare stock
	listings    []*listing
	positions   map[resource.Name][]int // of each kind of device
	gpus        []int                   // positions[resource.GPU]
	links       links
	exclusive   []bool // by position, the devices that take one task at a time; nil if none does
	unified     bool   // the memory of its first GPU is the node's own
	membership
}

// stock is an amount of everything on one node.
type stock struct {
	cpus    resource.Amount
	memory  resource.MiB
	tasks   int
	devices []resource.Amount // parallel to Capacity.Devices
}

func fullStock(offer Offer) stock {
	capacity := offer.Capacity
	return stock{capacity.CPUs, capacity.Memory, cmp.Or(offer.MaxTasks, math.MaxInt32), slices.Repeat([]resource.Amount{resource.One}, len(capacity.Devices))}
}

func (s stock) clone() stock { return stock{s.cpus, s.memory, s.tasks, slices.Clone(s.devices)} }

// add adds the seat's amounts, times sign.
func (s *stock) add(seat Seat, sign int64) {
	s.cpus += seat.Request.CPUs * resource.Amount(sign)
	s.memory += seat.memory() * resource.MiB(sign)
	s.tasks += int(sign)
	positions := seat.Devices
	for _, d := range seat.Request.Devices {
		for _, at := range positions[:d.Count()] {
			s.devices[at] += seat.Node.taken(at, d.Share()) * resource.Amount(sign)
		}
		positions = positions[d.Count():]
	}
}

// taken returns what a share takes of the device at a position.
func (n *Node) taken(position int, share resource.Amount) resource.Amount {
	if n.exclusive != nil && n.exclusive[position] {
		return resource.One
	}
	return share
}

// SetExclusive says whether the device at a position takes one task at a time, whatever
// the share. No seat on n may be taken or held during the call.
func (n *Node) SetExclusive(position int, exclusive bool) {
	if n.exclusive == nil {
		n.exclusive = make([]bool, len(n.Capacity.Devices))
	}
	n.exclusive[position] = exclusive
}

// memoryTaken returns what a task takes of n's memory, if it asks for so much and has that
// share of a GPU. Where the two are one memory, it is counted once.
func (n *Node) memoryTaken(memory resource.MiB, gpu resource.Amount) resource.MiB {
	if !n.unified {
		return memory
	}
	card := min(n.Capacity.Devices[n.gpus[0]].Memory, n.Capacity.Memory)
	return max(memory, resource.MiB(resource.Amount(card)*min(gpu, resource.One)/resource.One))
}

// available reports whether n is open, and may run one more task.
func (n *Node) available() bool { return n.open && n.spare.tasks > 0 }

// SetOpen says whether n may be given new work. A new node is closed.
func (n *Node) SetOpen(open bool) {
	n.open = open
	n.changed()
}

// Open reports whether n may be given new work.
func (n *Node) Open() bool { return n.open }

// FreeCPUs returns the CPUs that no task has, held or not.
func (n *Node) FreeCPUs() resource.Amount { return max(0, n.free.cpus) }

// FreeMemory returns the memory that no task has, held or not.
func (n *Node) FreeMemory() resource.MiB { return max(0, n.free.memory) }

// FreeOf returns how much of the device at a position no task has, held or not.
func (n *Node) FreeOf(position int) resource.Amount { return max(0, n.free.devices[position]) }

// Withhold takes an amount of the device at a position off the books, whether or
// not it is free. A negative amount gives it back.
func (n *Node) Withhold(position int, amount resource.Amount) {
	n.free.devices[position] -= amount
	n.spare.devices[position] -= amount
	n.changed()
}

// HeldOf returns how much of the device at a position is held.
func (n *Node) HeldOf(position int) resource.Amount {
	return n.free.devices[position] - n.spare.devices[position]
}

// Seat returns the seat that Seat.Grants described, if n has those devices.
func (n *Node) Seat(request *resource.Request, grants []resource.Grant) (Seat, error) {
	seat := Seat{Node: n, Request: request.Granted(grants)}
	for _, grant := range grants {
		at := slices.IndexFunc(n.Capacity.Devices, grant.Is)
		if at < 0 {
			return Seat{}, fmt.Errorf("node %s no longer has %s %s", n.Name, grant.Name, grant.Address)
		}
		seat.Devices = append(seat.Devices, at)
	}
	return seat, nil
}

func (n *Node) changed() {
	n.cluster.packer.changed(n)
	if !n.stale {
		n.stale = true
		n.cluster.stale = append(n.cluster.stale, n)
	}
}

func (n *Node) listingIn(x *index) *listing {
	for _, l := range n.listings {
		if l.index == x {
			return l
		}
	}
	return nil
}
