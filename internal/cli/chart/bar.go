package chart

import (
	"fmt"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

// fill is the character and the colour with which a segment of a bar is drawn. The character alone says
// what the segment stands for, so that bars can be read without colour.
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

// Legend explains the characters of the bars.
const Legend = "# = tasks  x foreign use  h held  ! faulty  - out of service  . free"

// taskFill returns the fill of the task at a position in a bar. Neighbouring tasks differ in character,
// and consecutive jobs in colour.
func taskFill(position int, job int64) fill {
	colours := [...]string{"7;32", "7;36", "7;34"}
	return fill{"#="[position%2 : position%2+1], colours[job%int64(len(colours))]}
}

// painter colours text if it is true, and leaves it plain if it is false.
type painter bool

func (p painter) paint(colour, text string) string {
	if !p || text == "" {
		return text
	}
	return fmt.Sprintf("\x1b[%sm%s\x1b[0m", colour, text)
}

// segment is a part of a device, as one stretch of its bar.
type segment struct {
	fill   fill
	amount resource.Amount
}

// divide returns a device's segments: one for each task, then its foreign use, then the unused rest. If
// merged is set, all tasks make one segment.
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
	if rest >= resource.One/1000 { // three thirds, each rounded down, leave a crumb that is not worth showing
		segments = append(segments, segment{restFill(node, d), rest})
	}
	return segments
}

// restFill returns the fill for the unused part of a device: faulty, out of service, held or free.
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

// bar draws a device in the given number of cells, which is at least three. Each segment gets at least
// one cell. A full device has no unused part to show that it is held, faulty or out of service, so that
// character takes the place of the closing bracket.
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
