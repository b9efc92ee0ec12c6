package state

import (
	"time"

	"github.com/allot/allot/internal/model/queue"
)

// BookingID numbers a booking, from 1. No ID is given out twice.
type BookingID int64

// BookingSpec is a booking as it was asked for.
type BookingSpec struct {
	From, Until time.Time

	// Users are those for whom the room is kept. With Maintenance it is kept for nobody.
	Users       queue.ACL
	Maintenance bool

	Partition string
	GPUs      int    // how many; zero books the whole of every node that Nodes matches
	Nodes     string // patterns for path.Match, separated by commas; empty matches all
	GPUModels []string
	Queue     string // whose guarantee the GPUs count against; empty for none

	By   string // who made it
	Note string
}

// BookingRecord is the durable state of a booking. Its key is ID.
type BookingRecord struct {
	ID BookingID
	BookingSpec

	Rooms  []Placement // the nodes and their GPUs; replaced, never changed
	Closed bool        // others get no new work there, since it has begun or is about to

	Deleted bool // in a Ready: remove the record
}

// BookingStatus is a booking and its use.
type BookingStatus struct {
	BookingRecord

	Booked  int     // GPUs
	InUse   float64 // of those, by its users
	Missing int     // of those, how many are down, drained or faulty, and could not be replaced
}
