// Package chart draws the nodes for `allot nodes`, with each device as a bar that is divided among its
// tasks. Write prints the chart once, and ShowLive keeps it up to date on a full screen.
package chart

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/term"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/report"
)

const (
	wideBar      = 24
	narrowestBar = 4
	widestInRow  = 12
	maxNamedJobs = 4  // the most jobs that are named beside one bar
	maxNodeName  = 30 // the longest name at the start of a row of bars
	// mostInDetail is the most lines for which Write chooses detail by itself.
	mostInDetail = 72
)

// renderer draws nodes as lines of text. It escapes all text that comes from users, so that none can
// control the terminal.
type renderer struct {
	painter

	width int
}

// newRenderer returns a renderer for stdout's width, which uses colour if stdout can show it.
func newRenderer() renderer {
	width, _ := term.StdoutSize()
	return renderer{painter(term.StdoutTakesEscapes() && os.Getenv("NO_COLOR") == ""), width}
}

// linesInDetail returns how many lines draw makes with detail.
func linesInDetail(nodes []*allotv1.Node) int {
	lines := len(nodes)
	for _, n := range nodes {
		lines += len(n.GetDevices())
	}
	return lines
}

// draw returns the chart's lines, with the nodes in the order of their names. With detail each device
// has a line, and without it each node has.
func (r renderer) draw(nodes []*allotv1.Node, detail bool) (lines []string) {
	nodes = slices.SortedFunc(slices.Values(nodes), func(a, b *allotv1.Node) int { return report.CompareNames(a.GetName(), b.GetName()) })
	if !detail {
		return r.drawRows(nodes)
	}
	for _, n := range nodes {
		lines = append(lines, r.heading(n))
		widest := 0
		for _, d := range n.GetDevices() {
			widest = max(widest, report.Columns(deviceLabel(d)))
		}
		for _, d := range n.GetDevices() {
			lines = append(lines, fmt.Sprintf("  %s %s %s", padded(deviceLabel(d), widest), r.bar(n, d, wideBar), report.Text(caption(n, d))))
		}
	}
	return lines
}

func deviceLabel(d *allotv1.Device) string { return report.Text(d.GetName() + " " + d.GetAddress()) }

func padded(text string, width int) string {
	return text + strings.Repeat(" ", max(width-report.Columns(text), 0))
}

func (r renderer) heading(n *allotv1.Node) string {
	facts := []string{view.Because(n.GetState(), n.GetReason())}
	if n.GetPartition() != "" {
		facts = append(facts, "in "+n.GetPartition())
	}
	if len(n.GetUsers()) > 0 {
		facts = append(facts, "for "+strings.Join(n.GetUsers(), ","))
	}
	models := slices.DeleteFunc(view.Map(n.GetDevices(), (*allotv1.Device).GetModel), func(model string) bool { return model == "" })
	facts = append(facts, slices.Compact(models)...)
	facts = append(facts, report.Count(int(n.GetAttempts()), "task"), fmt.Sprintf("free: %s/%s CPUs, %s/%s",
		view.Brief(view.AmountOf(n.GetFreeCpus())), view.Brief(view.AmountOf(n.GetCpus())),
		view.BriefMemory(resource.MiB(n.GetFreeMemoryMib())), view.BriefMemory(resource.MiB(n.GetMemoryMib()))))
	if lack := n.GetFence().GetLack(); lack != "" {
		facts = append(facts, view.Because("no fence", lack))
	}
	if n.GetVersion() != "" {
		facts = append(facts, n.GetVersion())
	}
	return r.paint("1", report.Text(n.GetName())) + "  " + report.Text(strings.Join(facts, "  "))
}

// caption says in words what a device's bar shows. Problems come first.
func caption(n *allotv1.Node, d *allotv1.Device) string {
	var said []string
	if shown := d.GetState(); shown != "" && shown != string(state.DeviceReady) {
		said = append(said, view.Because(shown, d.GetReason()))
	}
	if len(d.GetHeldFor()) > 0 {
		said = append(said, "held for job "+view.JobList(d.GetHeldFor()))
	}
	if d.GetForeign() > 0 {
		said = append(said, view.Because(view.Brief(view.AmountOf(d.GetForeign()))+" foreign", d.GetHolder()))
	}
	for _, id := range d.GetJobs()[:min(len(d.GetJobs()), maxNamedJobs)] {
		shares := slices.DeleteFunc(slices.Clone(d.GetShares()), func(s *allotv1.DeviceShare) bool { return s.GetJob() != id })
		said = append(said, describeShares(shares, id))
	}
	if more := len(d.GetJobs()) - maxNamedJobs; more > 0 {
		said = append(said, report.Count(more, "more job"))
	}
	if free := view.AmountOf(d.GetFree()); restFill(n, d) == freeFill && free == resource.One {
		said = append(said, "free")
	} else if restFill(n, d) == freeFill && view.Brief(free) != "0" {
		said = append(said, view.Brief(free)+" free")
	}
	return strings.Join(said, ", ")
}

// describeShares returns "job 12 (u1) 0.5" or "job 12 (u1) 0.5 in 2 tasks".
func describeShares(shares []*allotv1.DeviceShare, id int64) string {
	var total resource.Amount
	var user string
	for _, share := range shares {
		total, user = total+view.AmountOf(share.GetAmount()), share.GetUser()
	}
	text := fmt.Sprintf("job %d (%s)", id, user)
	if total < resource.One || len(shares) > 1 {
		text += " " + view.Brief(total)
	}
	if len(shares) > 1 {
		text += " in " + report.Count(len(shares), "task")
	}
	return text
}

// drawRows sets each node's devices side by side, on more lines if they need them.
func (r renderer) drawRows(nodes []*allotv1.Node) (lines []string) {
	label := func(n *allotv1.Node) string {
		name := report.Text(view.Shorten(n.GetName(), maxNodeName))
		if n.GetState() != string(state.NodeReady) {
			name += " " + report.Text(n.GetState())
		}
		return name
	}
	widest, most := 0, 1
	for _, n := range nodes {
		widest, most = max(widest, report.Columns(label(n))), max(most, len(n.GetDevices()))
	}
	room := r.width - widest - len(" ")
	cells := min(max(room/most-len("[]"), narrowestBar), widestInRow)
	for _, n := range nodes {
		start := padded(label(n), widest) + " "
		if len(n.GetDevices()) == 0 {
			lines = append(lines, start+"no devices, "+report.Count(int(n.GetAttempts()), "task"))
		}
		for some := range slices.Chunk(n.GetDevices(), max(room/(cells+len("[]")), 1)) {
			lines = append(lines, start+strings.Join(view.Map(some, func(d *allotv1.Device) string { return r.bar(n, d, cells) }), ""))
			start = padded("", widest+1)
		}
	}
	return lines
}

// summarise returns "2 nodes, 16 GPUs: 9.5 in use, 1 faulty, 5.5 free".
func summarise(nodes []*allotv1.Node) string {
	inUse := taskFill(0, 0).glyph
	gpus, amounts := 0, map[string]resource.Amount{}
	for _, n := range nodes {
		for _, d := range n.GetDevices() {
			if d.GetName() == string(resource.GPU) {
				gpus++
				for _, segment := range divide(n, d, true) {
					amounts[segment.fill.glyph] += segment.amount
				}
			}
		}
	}
	text := report.Count(len(nodes), "node") + ", " + report.Count(gpus, "GPU")
	separator := ": "
	for _, kind := range [][2]string{
		{inUse, "in use"}, {foreignFill.glyph, "foreign"}, {heldFill.glyph, "held"},
		{faultyFill.glyph, "faulty"}, {closedFill.glyph, "out of service"}, {freeFill.glyph, "free"},
	} {
		if amount := amounts[kind[0]]; amount > 0 {
			text, separator = text+separator+view.Brief(amount+resource.One/2000)+" "+kind[1], ", "
		}
	}
	return text
}

// Write prints the chart, with a summary and the legend. Each device gets a line of its own if detail
// is set, or if the cluster is small.
func Write(out io.Writer, nodes []*allotv1.Node, detail bool) error {
	detail = detail || linesInDetail(nodes) <= mostInDetail
	lines := append(newRenderer().draw(nodes, detail), "", summarise(nodes))
	if linesInDetail(nodes) > len(nodes) {
		lines = append(lines, Legend)
	}
	_, err := fmt.Fprintln(out, strings.Join(lines, "\n"))
	return err
}
