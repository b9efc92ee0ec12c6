package scenario

import (
	"math"
	"strings"
	"time"

	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/state"
)

// Booking is a booking that an administrator makes.
type Booking struct {
	state.BookingSpec // without its times

	At, Start, Length time.Duration // when it is made, when it begins, and how long it lasts
	Force             bool
}

func readBooking(v yamlkeys.Value) (b Booking) {
	var end time.Duration
	table := yamlkeys.Table{
		yamlkeys.Into("at", &b.At, yamlkeys.Value.Duration),
		yamlkeys.Into("from", &b.Start, yamlkeys.Value.Duration),
		yamlkeys.Into("for", &b.Length, yamlkeys.Value.Duration),
		yamlkeys.Into("until", &end, yamlkeys.Value.Duration),
		{Name: "gpu", Read: func(v yamlkeys.Value) { b.GPUs = v.Integer(1, math.MaxInt32) }},
		{Name: "nodes", Read: func(v yamlkeys.Value) { b.Nodes = strings.Join(v.Words(), ",") }},
		yamlkeys.Into("gpu_model", &b.GPUModels, yamlkeys.Value.Words),
		yamlkeys.Into("partition", &b.Partition, yamlkeys.Value.Verbatim),
		{Name: "users", Read: func(v yamlkeys.Value) { b.Users = queue.ParseACL(v.Names()) }},
		yamlkeys.Into("maintenance", &b.Maintenance, yamlkeys.Value.Boolean),
		yamlkeys.Into("queue", &b.Queue, yamlkeys.Value.Word),
		yamlkeys.Into("note", &b.Note, yamlkeys.Value.Verbatim),
		yamlkeys.Into("force", &b.Force, yamlkeys.Value.Boolean),
	}
	given := v.Fields(table.Keys())
	table.Read(given)
	if given.Has("for") == given.Has("until") {
		v.Failf("a booking needs either a length, such as for: 2d, or until")
	}
	if from, ok := given.Get("from"); ok && b.Start < b.At {
		from.Failf("from is before at, when the booking is made")
	}
	b.Start = max(b.Start, b.At)
	if given.Has("until") {
		b.Length = end - b.Start
	}
	return b
}
