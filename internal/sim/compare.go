package sim

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/report"
	"github.com/allot/allot/internal/sim/scenario"
)

// Comparison is what became of a scenario without a change and with it.
type Comparison struct {
	Changes []string `json:"changes"`
	Before  *Result  `json:"before"`
	After   *Result  `json:"after"`
}

// Compare plays two scenarios, which differ as the phrases in changes say.
func Compare(before, after *scenario.Scenario, changes []string, options Options) (*Comparison, error) {
	c := &Comparison{Changes: changes}
	var err error
	c.Before, err = Run(before, options)
	if err == nil {
		c.After, err = Run(after, options)
	}
	return c, err
}

// WriteText writes c for people.
func (c *Comparison) WriteText(w io.Writer) error {
	var text bytes.Buffer
	fmt.Fprintf(&text, "The change: %s.\n", report.Text(strings.Join(c.Changes, "; ")))
	writeTable(&text, c.figures(), "", "BEFORE", "AFTER")
	writeTable(&text, c.waits(), "WAIT TO START", "COUNT", "MEAN", "MEDIAN", "P95", "MAX")
	if started := func(r *Result) int { return r.Summary.Waits.All.Count }; started(c.Before) != started(c.After) {
		text.WriteString("What never started has no wait, so these are not the same tasks on both sides.\n")
	}
	writeList(&text, hoursRows(c.Before.Summary, c.After.Summary), "GPU-HOURS OF", "BEFORE", "AFTER")
	writeList(&text, refusedOnly(c.After, c.Before), "REFUSED ONLY AFTER", "WHY")
	writeList(&text, refusedOnly(c.Before, c.After), "REFUSED ONLY BEFORE", "WHY")
	_, err := text.WriteTo(w)
	return err
}

func (c *Comparison) figures() [][]string {
	before, after := c.Before.Summary, c.After.Summary
	var rows [][]string
	count := func(name string, before, after int) {
		if before+after > 0 {
			rows = append(rows, []string{name, report.Number(before), report.Number(after)})
		}
	}
	count("nodes", before.Nodes, after.Nodes)
	count("GPUs", before.GPUs, after.GPUs)
	rows = append(rows, []string{"time to the end", before.End.String(), after.End.String()})
	for _, state := range jobStates {
		count("jobs "+strings.ReplaceAll(string(state), "-", " "), before.Jobs[state], after.Jobs[state])
	}
	for _, outcome := range []job.Outcome{job.OutcomeEvicted, job.OutcomeLost} {
		count("attempts "+string(outcome), before.Attempts[outcome], after.Attempts[outcome])
	}
	count("GPU-hours lost", int(math.Round(before.GPUHours.Lost)), int(math.Round(after.GPUHours.Lost)))
	if b, a := before.Turnaround, after.Turnaround; b.Gangs+a.Gangs > 0 {
		rows = append(rows,
			[]string{"mean turnaround of gangs", b.Gangs.String(), a.Gangs.String()},
			[]string{"mean turnaround of others", b.Others.String(), a.Others.String()})
	}
	for _, name := range resourceNames(before, after) {
		rows = append(rows, []string{string(name) + " utilisation", percent(before.Utilisation[name].Mean), percent(after.Utilisation[name].Mean)})
	}
	return rows
}

func (c *Comparison) waits() [][]string {
	before, after := c.Before.Summary.Waits, c.After.Summary.Waits
	if before.All.Count+after.All.Count == 0 {
		return nil
	}
	return slices.Concat([][]string{waitRow("all", before.All, after.All)},
		waitRows("queue ", before.ByQueue, after.ByQueue), waitRows("user ", before.ByUser, after.ByUser), waitRows("", before.BySize, after.BySize))
}

// waitRows returns a row for each group, pairing before and after by name. It returns none for a single
// group, which would only repeat the row "all".
func waitRows(prefix string, before, after []WaitGroup) (rows [][]string) {
	var names []string
	pairs := map[string][2]WaitGroup{}
	for side, groups := range [][]WaitGroup{before, after} {
		for _, group := range groups {
			pair, seen := pairs[group.Name]
			if !seen {
				names = append(names, group.Name)
			}
			pair[side] = group
			pairs[group.Name] = pair
		}
	}
	if len(pairs) < 2 {
		return nil
	}
	for _, name := range names {
		rows = append(rows, waitRow(prefix+name, pairs[name][0], pairs[name][1]))
	}
	return rows
}

func waitRow(name string, before, after WaitGroup) []string {
	row, then := append([]string{name}, before.cells()...), after.cells()
	for i, cell := range then {
		if row[i+1] != cell {
			row[i+1] += " -> " + cell
		}
	}
	return row
}

// refusedOnly lists the jobs that one refused, and the other did not.
func refusedOnly(one, other *Result) (rows [][]string) {
	for i, j := range one.Jobs {
		alike := i < len(other.Jobs) && other.Jobs[i].Name == j.Name && other.Jobs[i].State == Refused
		if j.State == Refused && !alike {
			rows = append(rows, []string{j.Name, j.Note})
		}
	}
	return rows
}
