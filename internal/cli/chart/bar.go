package chart

import (
	"fmt"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

// fill is a character and its colour. The character alone says what it stands for.
type fill struct {
	glyph  string
	colour string // the parameters of an SGR sequence
}

var (
	foreignFill = fill{"x", "35"}
	heldFill    = fill{"h", "33"}
	faultyFill  = fill{"!", "1;31"}
	closedFill  = fill{"-", "2"}
	freeFill    = fill{".", "2"}
)

const Legend = "# = tasks  x foreign use  h held  ! faulty  - out of service  . free"

// taskFill tells a task from its neighbour by the character, and a job from the next by the colour.
func taskFill(position int, job int64) fill {
	colours := [...]string{"7;32", "7;36", "7;34"}
	return fill{"#="[position%2 : position%2+1], colours[job%int64(len(colours))]}
}

// painter colours text, or leaves it plain.
type painter bool

func (p painter) paint(colour, text string) string {
	if !p || text == "" {
		return text
	}
	return fmt.Sprintf("\x1b[%sm%s\x1b[0m", colour, text)
}

// segment is some of a device.
type segment struct {
	fill   fill
	amount resource.Amount
}

// divide returns a device's parts: one for each task, then its foreign use, then the rest.
// With merged, all tasks make one part.
func divide(node *allotv1.Node, d *allotv1.Device, merged bool) (segments []segment) {
	rest := resource.One
	for i, share := range d.GetShares() {
		if amount := view.AmountOf(share.GetAmount()); merged && i > 0 {
			segments[0].amount += amount
		} else {
			segments = append(segments, segment{taskFill(i, share.GetJob()), amount})
		}
		rest -= view.AmountOf(share.GetAmount())
	}
	if foreign := view.AmountOf(d.GetForeign()); foreign > 0 {
		segments, rest = append(segments, segment{foreignFill, foreign}), rest-foreign
	}
	if rest >= resource.One/1000 { // three thirds leave a little
		segments = append(segments, segment{restFill(node, d), rest})
	}
	return segments
}

// restFill says what becomes of the part of a device that nothing uses.
func restFill(node *allotv1.Node, d *allotv1.Device) fill {
	switch shown := state.DeviceState(d.GetState()); {
	case shown == state.DeviceFaulty:
		return faultyFill
	case shown != state.DeviceReady && shown != "", node.GetState() != string(state.NodeReady):
		return closedFill
	case len(d.GetHeldFor()) > 0:
		return heldFill
	}
	return freeFill
}

// bar draws a device in so many cells, at least three. Each part has a cell at
// least. Where the device is full, the closing bracket gives way to a hold or a fault.
func (p painter) bar(node *allotv1.Node, d *allotv1.Device, cells int) string {
	segments := divide(node, d, false)
	if len(segments) > cells {
		segments = divide(node, d, true)
	}
	var total, sum resource.Amount
	for _, segment := range segments {
		total += segment.amount
	}
	var text strings.Builder
	drawn := 0
	for i, segment := range segments {
		sum += segment.amount
		edge := int((sum*resource.Amount(cells) + total/2) / total)
		edge = min(max(edge, drawn+1), cells-(len(segments)-1-i))
		text.WriteString(p.paint(segment.fill.colour, strings.Repeat(segment.fill.glyph, edge-drawn)))
		drawn = edge
	}
	closing := "]"
	if rest := restFill(node, d); rest != freeFill && segments[len(segments)-1].fill != rest {
		closing = p.paint(rest.colour, rest.glyph)
	}
	return "[" + text.String() + closing
}
