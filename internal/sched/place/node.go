package place

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/resource"
)

// Offer is what a node is, as far as placing goes.
type Offer struct {
	Name     string
	Labels   map[string]string
	Users    []string // the only ones whose tasks it runs; empty for all
	Capacity resource.Capacity
	Pool     string    // if it is borrowed
	Until    time.Time // if set, it takes nothing that would last beyond
	Booked   Booked
	MaxTasks int  // the most that it runs at once; zero for no limit
	Outdated bool // its worker is of the release before

	RunsImages bool
}

// Node tracks one worker's capacity and allocations. free is the capacity less what tasks have and what
// is withheld. spare is free less what is held, and searches see only that.
type Node struct {
	Offer

	cluster *Cluster
	seq     int64
	open    bool
	stale   bool // its listings are out of date
	// Spare amounts are negative while a hold waits for tasks to end.
	free, spare amounts
	listings    []*listing
	positions   map[resource.Name][]int // of each kind of device
	gpus        []int                   // positions[resource.GPU]
	links       links
	exclusive   []bool // by position, the devices that take one task at a time; nil if none does
	unified     bool   // the memory of its first GPU is the node's own
	membership
}

// amounts is an amount of each resource on one node.
type amounts struct {
	cpus    resource.Amount
	memory  resource.MiB
	tasks   int
	devices []resource.Amount // parallel to Capacity.Devices
}

func fullAmounts(offer Offer) amounts {
	capacity := offer.Capacity
	return amounts{capacity.CPUs, capacity.Memory, cmp.Or(offer.MaxTasks, math.MaxInt32), slices.Repeat([]resource.Amount{resource.One}, len(capacity.Devices))}
}

func (a amounts) clone() amounts { return amounts{a.cpus, a.memory, a.tasks, slices.Clone(a.devices)} }

// add adds a placement's amounts, times sign.
func (a *amounts) add(placement Placement, sign int64) {
	a.cpus += placement.Request.CPUs * resource.Amount(sign)
	a.memory += placement.memory() * resource.MiB(sign)
	a.tasks += int(sign)
	positions := placement.Devices
	for _, d := range placement.Request.Devices {
		for _, at := range positions[:d.Count()] {
			a.devices[at] += placement.Node.taken(at, d.Share()) * resource.Amount(sign)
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

// SetExclusive says whether the device at a position takes one task at a time, whatever the share. No
// placement on n may be allocated or held during the call.
func (n *Node) SetExclusive(position int, exclusive bool) {
	if n.exclusive == nil {
		n.exclusive = make([]bool, len(n.Capacity.Devices))
	}
	n.exclusive[position] = exclusive
}

// memoryTaken returns how much of n's memory a task takes, given the memory and the share of a GPU that
// it asks for. On a node whose GPU uses the node's memory, that is the larger of the two.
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

// Withhold makes an amount of the device at a position unavailable, even if tasks are using it. A
// negative amount gives it back.
func (n *Node) Withhold(position int, amount resource.Amount) {
	n.free.devices[position] -= amount
	n.spare.devices[position] -= amount
	n.changed()
}

// HeldOf returns how much of the device at a position is held.
func (n *Node) HeldOf(position int) resource.Amount {
	return n.free.devices[position] - n.spare.devices[position]
}

// Placement is the inverse of Placement.Grants. It fails if n lacks one of the devices.
func (n *Node) Placement(request *resource.Request, grants []resource.Grant) (Placement, error) {
	placement := Placement{Node: n, Request: request.Granted(grants)}
	for _, grant := range grants {
		at := slices.IndexFunc(n.Capacity.Devices, grant.Is)
		if at < 0 {
			return Placement{}, fmt.Errorf("node %s no longer has %s %s", n.Name, grant.Name, grant.Address)
		}
		placement.Devices = append(placement.Devices, at)
	}
	return placement, nil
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
