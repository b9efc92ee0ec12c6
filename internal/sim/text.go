package sim

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/report"
)

// maxListed bounds each list of jobs in the text.
const maxListed = 10

// WriteText writes r for people.
func (r *Result) WriteText(w io.Writer) error {
	var text bytes.Buffer
	summary := r.Summary
	fmt.Fprintf(&text, "Simulated %s on %s.\n", summary.End, report.Count(summary.Nodes, "node"))
	fmt.Fprintln(&text, tally("job", jobStates, summary.Jobs))
	fmt.Fprintln(&text, tally("attempt", outcomes, summary.Attempts))
	if summary.GPUHours.Lost >= 0.05 {
		fmt.Fprintf(&text, "%.1f GPU-hours were lost to restarts and to work done again.\n", summary.GPUHours.Lost)
	}
	writeTable(&text, summary.utilisationRows(), "UTILISATION", "MEAN", "PEAK", "AT THE END")
	writeTable(&text, summary.Waits.rows(), "WAIT TO START", "COUNT", "MEAN", "MEDIAN", "P95", "MAX")
	writeList(&text, hoursRows(summary), "USER", "GPU-HOURS")

	var waiting, ended, refused [][]string
	for _, wait := range r.Waiting {
		waiting = append(waiting, []string{wait.Job, fmt.Sprint(wait.JobID), wait.Stage, report.Number(wait.Tasks), string(wait.Reason), wait.Message})
	}
	for _, j := range r.Jobs {
		if j.State == job.Failed || j.State == job.Cancelled {
			ended = append(ended, []string{j.Name, string(j.State), j.End.String(), j.Note})
		}
	}
	for _, refusal := range r.Refused {
		refused = append(refused, []string{refusal.Job, refusal.Message})
	}
	writeList(&text, waiting, "STILL WAITING", "JOB", "STAGE", "TASKS", "REASON", "WHY")
	writeList(&text, ended, "DID NOT SUCCEED", "STATE", "AT", "WHY")
	writeList(&text, refused, "REFUSED", "WHY")
	_, err := text.WriteTo(w)
	return err
}

// tally returns a sentence such as "3 jobs: 2 succeeded, 1 waiting."
func tally[Key ~string](noun string, keys []Key, counts map[Key]int) string {
	var parts []string
	total := 0
	for _, key := range keys {
		if counts[key] > 0 {
			parts = append(parts, report.Number(counts[key])+" "+strings.ReplaceAll(string(key), "-", " "))
			total += counts[key]
		}
	}
	if total == 0 {
		return "No " + noun + "s."
	}
	return report.Count(total, noun) + ": " + strings.Join(parts, ", ") + "."
}

func percent(fraction float64) string { return fmt.Sprintf("%.1f%%", 100*fraction) }

// resourceNames returns the resources that any of the summaries has, in the order in which they are shown.
func resourceNames(summaries ...Summary) []resource.Name {
	present := resource.Vector{}
	for _, summary := range summaries {
		for name := range summary.Utilisation {
			present.Add(name, 1)
		}
	}
	return present.Names()
}

func (s Summary) utilisationRows() (rows [][]string) {
	for _, name := range resourceNames(s) {
		used := s.Utilisation[name]
		rows = append(rows, []string{string(name), percent(used.Mean), percent(used.Peak), percent(used.Final)})
	}
	return rows
}

func (w Waits) rows() [][]string {
	if w.All.Count == 0 {
		return nil
	}
	groups := []WaitGroup{w.All}
	for _, split := range [][]WaitGroup{w.BySize, w.ByQueue} {
		if len(split) > 1 {
			groups = append(groups, split...)
		}
	}
	var rows [][]string
	for _, g := range groups {
		rows = append(rows, append([]string{g.Name}, g.cells()...))
	}
	return rows
}

func (g WaitGroup) cells() []string {
	if g.Count == 0 {
		return []string{"0", "none", "none", "none", "none"}
	}
	return []string{report.Number(g.Count), g.Mean.String(), g.Median.String(), g.P95.String(), g.Max.String()}
}

func writeTable(text *bytes.Buffer, rows [][]string, header ...string) {
	if len(rows) == 0 {
		return
	}
	text.WriteString("\n")
	table := report.NewTable(text, header...)
	for _, row := range rows {
		table.Row(row...)
	}
	_ = table.Flush() // a buffer takes every write
}

func writeList(text *bytes.Buffer, rows [][]string, header ...string) {
	writeTable(text, rows[:min(len(rows), maxListed)], header...)
	if len(rows) > maxListed {
		fmt.Fprintf(text, "and %s more, which --json lists\n", report.Number(len(rows)-maxListed))
	}
}
