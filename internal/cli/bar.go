package cli

import (
	"fmt"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

// ink is a character and its colour. The character alone says what it stands for.
type ink struct {
	glyph  string
	colour string // the parameters of an SGR sequence
}

var (
	foreignInk = ink{"x", "35"}
	heldInk    = ink{"h", "33"}
	faultyInk  = ink{"!", "1;31"}
	closedInk  = ink{"-", "2"}
	freeInk    = ink{".", "2"}
)

const barLegend = "# = tasks  x foreign use  h held  ! faulty  - out of service  . free"

// taskInk tells a task from its neighbour by the character, and a job from the next by the colour.
func taskInk(position int, job int64) ink {
	colours := [...]string{"7;32", "7;36", "7;34"}
	return ink{"#="[position%2 : position%2+1], colours[job%int64(len(colours))]}
}

// painter colours text, or leaves it plain.
type painter bool

func (p painter) paint(colour, text string) string {
	if !p || text == "" {
		return text
	}
	return fmt.Sprintf("\x1b[%sm%s\x1b[0m", colour, text)
}

// part is some of a device.
type part struct {
	ink    ink
	amount resource.Amount
}

// divide returns a device's parts: one for each task, then its foreign use, then the rest.
// With merged, all tasks make one part.
func divide(node *allotv1.Node, d *allotv1.Device, merged bool) (parts []part) {
	rest := resource.One
	for i, share := range d.GetShares() {
		if amount := amountOf(share.GetAmount()); merged && i > 0 {
			parts[0].amount += amount
		} else {
			parts = append(parts, part{taskInk(i, share.GetJob()), amount})
		}
		rest -= amountOf(share.GetAmount())
	}
	if foreign := amountOf(d.GetForeign()); foreign > 0 {
		parts, rest = append(parts, part{foreignInk, foreign}), rest-foreign
	}
	if rest >= resource.One/1000 { // three thirds leave a little
		parts = append(parts, part{restInk(node, d), rest})
	}
	return parts
}

// restInk says what becomes of the part of a device that nothing uses.
func restInk(node *allotv1.Node, d *allotv1.Device) ink {
	switch shown := state.DeviceState(d.GetState()); {
	case shown == state.DeviceFaulty:
		return faultyInk
	case shown != state.DeviceReady && shown != "", node.GetState() != string(state.NodeReady):
		return closedInk
	case len(d.GetHeldFor()) > 0:
		return heldInk
	}
	return freeInk
}

// bar draws a device in so many cells, at least three. Each part has a cell at
// least. Where the device is full, the closing bracket gives way to a hold or a fault.
func (p painter) bar(node *allotv1.Node, d *allotv1.Device, cells int) string {
	parts := divide(node, d, false)
	if len(parts) > cells {
		parts = divide(node, d, true)
	}
	var total, sum resource.Amount
	for _, part := range parts {
		total += part.amount
	}
	var text strings.Builder
	drawn := 0
	for i, part := range parts {
		sum += part.amount
		edge := int((sum*resource.Amount(cells) + total/2) / total)
		edge = min(max(edge, drawn+1), cells-(len(parts)-1-i))
		text.WriteString(p.paint(part.ink.colour, strings.Repeat(part.ink.glyph, edge-drawn)))
		drawn = edge
	}
	closing := "]"
	if rest := restInk(node, d); rest != freeInk && parts[len(parts)-1].ink != rest {
		closing = p.paint(rest.colour, rest.glyph)
	}
	return "[" + text.String() + closing
}
