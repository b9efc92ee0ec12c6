package view

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/moment"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/report"
)

// Booking is a booking as commands print it.
type Booking struct {
	ID          int64               `json:"id"`
	State       string              `json:"state"`
	From        time.Time           `json:"from"`
	Until       time.Time           `json:"until"`
	Users       []string            `json:"users"`
	Maintenance bool                `json:"maintenance"`
	Partition   string              `json:"partition"`
	Queue       string              `json:"queue,omitempty"`
	Nodes       map[string][]string `json:"nodes"` // the addresses of the booked GPUs
	GPUs        int32               `json:"gpus"`
	InUse       report.Amount       `json:"gpus_in_use"`
	Missing     int32               `json:"gpus_missing"`
	By          string              `json:"by"`
	Note        string              `json:"note,omitempty"`
}

// NewBooking returns the view of a booking.
func NewBooking(b *allotv1.Booking) Booking {
	spec := b.GetSpec()
	from := spec.GetStartTime().AsTime()
	v := Booking{
		ID: b.GetId(), State: b.GetState(), From: from, Until: from.Add(spec.GetLength().AsDuration()),
		Users: append([]string{}, spec.GetUsers()...), Maintenance: spec.GetMaintenance(), Partition: spec.GetPartition(), Queue: spec.GetQueue(),
		Nodes: map[string][]string{}, GPUs: b.GetGpus(), InUse: report.Amount(AmountOf(b.GetGpusInUse())), Missing: b.GetGpusMissing(),
		By: b.GetMaker(), Note: spec.GetNote(),
	}
	for _, node := range b.GetNodes() {
		v.Nodes[node.GetName()] = append([]string{}, node.GetGpus()...)
	}
	return v
}

// WriteBookings prints a table of bookings, with their times in the local zone.
func WriteBookings(out io.Writer, bookings []Booking) error {
	table := report.NewTable(out, "BOOKING", "STATE", "FROM", "UNTIL", "FOR", "GPUS", "NODES", "QUEUE", "BY", "NOTE")
	for _, b := range bookings {
		gpus := strconv.Itoa(int(b.GPUs))
		if b.InUse > 0 {
			gpus += fmt.Sprintf(", %s in use", Brief(resource.Amount(b.InUse)))
		}
		if b.Missing > 0 {
			gpus += fmt.Sprintf(", %d missing", b.Missing)
		}
		table.Row(strconv.FormatInt(b.ID, 10), b.State, moment.Format(b.From.Local()), moment.Format(b.Until.Local()),
			cmp.Or(Shorten(strings.Join(b.Users, ","), MaxListedName), "(maintenance)"), gpus, b.briefNodes(),
			cmp.Or(BelowRoot(b.Queue), "-"), b.By, cmp.Or(Shorten(b.Note, MaxListedName), "-"))
	}
	return table.Flush()
}

// Keeps says in a sentence what b keeps from others, and for whom.
func (b Booking) Keeps() string {
	nodes, until := b.briefNodes(), moment.Format(b.Until.Local())
	if b.Maintenance {
		return fmt.Sprintf("booking %d keeps %s for maintenance until %s", b.ID, nodes, until)
	}
	return fmt.Sprintf("booking %d keeps %s on %s for %s until %s",
		b.ID, resource.GPU.Describe(resource.Whole(int(b.GPUs))), nodes, Shorten(strings.Join(b.Users, ","), MaxListedName), until)
}

func (b Booking) briefNodes() string {
	return briefNodes(slices.SortedFunc(maps.Keys(b.Nodes), report.CompareNames), len(b.Nodes))
}
