package cli

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/report"
	"github.com/allot/allot/internal/sim"
)

type usageView struct {
	Since time.Time  `json:"since"`
	Until time.Time  `json:"until"`
	Rows  []usageRow `json:"rows"`
	Total usageRow   `json:"total"`

	columns []string // what the rows are grouped by: some of day, user and queue
}

type usageRow struct {
	Day          string      `json:"day,omitempty"`
	User         string      `json:"user,omitempty"`
	Queue        string      `json:"queue,omitempty"`
	Jobs         int         `json:"jobs"`
	Attempts     int         `json:"attempts"`
	GPUHours     float64     `json:"gpu_hours"`
	BusyGPUHours float64     `json:"busy_gpu_hours"`
	IdleGPUHours float64     `json:"idle_gpu_hours"`
	CPUHours     float64     `json:"cpu_hours"`
	Waits        int         `json:"waits"`
	MeanWait     sim.Seconds `json:"mean_wait_s"`
	MedianWait   sim.Seconds `json:"median_wait_s"`
	P95Wait      sim.Seconds `json:"p95_wait_s"`
	MaxWait      sim.Seconds `json:"max_wait_s"`
}

func newUsageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "usage",
		Short: "Sum GPU-hours and waits, or write the past as a scenario",
		Long: `Sum the GPU-hours, CPU-hours and waits of a period, by user and queue.

Hours are what attempts were given within the period: half a GPU for an hour is
0.5. BUSY and IDLE are the parts of them that were measured to be so. Days are
those of UTC. A wait runs from when a task has nothing left to wait for but
room, to its first start. A gang counts once.

A time is a span before now (7d, 12h), today, yesterday, 2025-03, 2025-03-14,
2025-03-14T09:30 or 09:30. --until includes the day or month that it names.`,
		Example: `  allot usage --since 7d --by user
  allot usage --since 2025-03 --until 2025-03 --csv > march.csv
  allot usage --scenario > past.yaml && allot simulate past.yaml --add-gpus 8`,
		Args: takesNothing,
	}
	cmd.Flags().String("since", "", "the `time` at which the period begins (default: 30d before its end)")
	cmd.Flags().String("until", "", "the `time` at which it ends (default: now)")
	by := cmd.Flags().StringSlice("by", []string{"user", "queue"}, "the `columns` that a row stands for: some of day, user and queue")
	asCSV := cmd.Flags().Bool("csv", false, "print CSV")
	asScenario := cmd.Flags().Bool("scenario", false, "print the period's jobs, with today's nodes and queues, as a file for allot simulate")
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *asCSV && *asJSON || *asScenario && (*asCSV || *asJSON || cmd.Flags().Changed("by")) {
			return usageError(cmd, errors.New("choose one of --json, --csv and --scenario, and the last takes no --by"))
		}
		period, err := periodFromFlags(cmd)
		if err != nil {
			return err
		}
		grouping, columns, err := parseGrouping(*by)
		if err != nil {
			return err
		}
		api, err := client.Dial()
		if err != nil {
			return err
		}
		if *asScenario {
			return printScenario(cmd, api, period)
		}
		usage, err := api.GetUsage(cmd.Context(), &allotv1.GetUsageRequest{Period: period, By: grouping, Daily: slices.Contains(columns, "day")})
		if err != nil {
			return err
		}
		if retention := usage.GetRetention(); retention != nil {
			note(cmd, "warning: jobs that ended more than %s ago may have been removed, and then their hours count but their waits do not", job.FormatDuration(retention.AsDuration()))
		}
		if usage.GetEstimated() {
			note(cmd, "warning: removed jobs are summed by the day, in UTC, so the part of a day that the period cuts off is an estimate")
		}
		v := usageView{
			Since: usage.GetPeriod().GetSince().AsTime(), Until: usage.GetPeriod().GetUntil().AsTime(),
			Rows: view.Map(usage.GetRows(), viewUsage), Total: viewUsage(usage.GetTotal()), columns: columns,
		}
		switch {
		case *asJSON:
			return printJSON(cmd, v)
		case *asCSV:
			return v.writeCSV(cmd.OutOrStdout())
		default:
			return v.writeTable(cmd.OutOrStdout())
		}
	}
	return cmd
}

func periodFromFlags(cmd *cobra.Command) (*allotv1.Period, error) {
	period, now := new(allotv1.Period), time.Now()
	read := func(name string, into **timestamppb.Timestamp) error {
		flag := cmd.Flags().Lookup(name)
		if !flag.Changed {
			return nil
		}
		at, err := parseTime(flag.Value.String(), now, name == "until")
		*into = timestamppb.New(at)
		if err != nil {
			return fmt.Errorf("--%s: %w", name, err)
		}
		return nil
	}
	return period, errors.Join(read("since", &period.Since), read("until", &period.Until))
}

// parseGrouping returns the columns that --by names, in the order in which they are shown, and the request's
// grouping of users and queues.
func parseGrouping(by []string) (_ allotv1.Grouping, columns []string, _ error) {
	words := strings.Split(strings.ReplaceAll(strings.ToLower(strings.Join(by, ",")), "both", "user,queue"), ",")
	words, known := view.Map(words, strings.TrimSpace), []string{"day", "user", "queue"}
	if slices.ContainsFunc(words, func(word string) bool { return !slices.Contains(known, word) }) {
		return 0, nil, fmt.Errorf("--by %q: write day, user, queue, or several with commas", strings.Join(by, ","))
	}
	columns = slices.DeleteFunc(known, func(column string) bool { return !slices.Contains(words, column) })
	switch user, queue := slices.Contains(columns, "user"), slices.Contains(columns, "queue"); {
	case user && queue:
		return allotv1.Grouping_GROUPING_UNSPECIFIED, columns, nil
	case user:
		return allotv1.Grouping_GROUPING_USER, columns, nil
	case queue:
		return allotv1.Grouping_GROUPING_QUEUE, columns, nil
	}
	return allotv1.Grouping_GROUPING_ALL, columns, nil
}

// printScenario prints the period as a scenario. It prints nothing until all of it has arrived, since a
// part would pass for the whole.
func printScenario(cmd *cobra.Command, api *client.Client, period *allotv1.Period) error {
	stream, err := api.GetScenario(cmd.Context(), &allotv1.GetScenarioRequest{Period: period})
	if err != nil {
		return err
	}
	defer stream.Close()
	var text bytes.Buffer
	for stream.Receive() {
		text.WriteString(stream.Msg().GetText())
		warn(cmd, stream.Msg().GetWarnings())
	}
	if err := stream.Err(); err != nil {
		return err
	}
	_, err = text.WriteTo(cmd.OutOrStdout())
	return err
}

func viewUsage(u *allotv1.Usage) usageRow {
	return usageRow{
		User: u.GetUser(), Queue: u.GetQueue(), Jobs: int(u.GetJobs()), Attempts: int(u.GetAttempts()),
		Day: u.GetDay(), BusyGPUHours: u.GetBusyGpuHours(), IdleGPUHours: u.GetIdleGpuHours(),
		GPUHours: u.GetGpuHours(), CPUHours: u.GetCpuHours(), Waits: int(u.GetWaits()),
		MeanWait: sim.Seconds(u.GetMeanWait().AsDuration()), MedianWait: sim.Seconds(u.GetMedianWait().AsDuration()),
		P95Wait: sim.Seconds(u.GetP95Wait().AsDuration()), MaxWait: sim.Seconds(u.GetMaxWait().AsDuration()),
	}
}

// names returns the row's day, user and queue, as far as the rows are grouped by them.
func (r usageRow) names() []string {
	return slices.DeleteFunc([]string{r.Day, r.User, r.Queue}, func(name string) bool { return name == "" })
}

// waits returns the cells for the mean, median, 95th percentile and longest wait. If there were no
// waits, each is the text none.
func (r usageRow) waits(format func(sim.Seconds) string, none string) []string {
	if r.Waits == 0 {
		return []string{none, none, none, none}
	}
	return view.Map([]sim.Seconds{r.MeanWait, r.MedianWait, r.P95Wait, r.MaxWait}, format)
}

func (v usageView) writeTable(out io.Writer) error {
	const layout = "2006-01-02 15:04 MST"
	period := v.Since.Local().Format(layout) + " to " + v.Until.Local().Format(layout)
	if len(v.Rows) == 0 {
		_, err := fmt.Fprintf(out, "Nothing ran from %s.\n", period)
		return err
	}
	fmt.Fprintf(out, "From %s.\n\n", period)
	gpuColumns := []string{"GPU-HOURS"}
	if v.Total.BusyGPUHours+v.Total.IdleGPUHours > 0 {
		gpuColumns = append(gpuColumns, "BUSY", "IDLE")
	}
	table := report.NewTable(out, slices.Concat(view.Map(v.columns, strings.ToUpper), []string{"JOBS", "ATTEMPTS"}, gpuColumns,
		[]string{"CPU-HOURS", "MEAN WAIT", "MEDIAN", "P95", "MAX"})...)
	add := func(names []string, r usageRow) {
		hours := slices.Concat([]float64{r.GPUHours, r.BusyGPUHours, r.IdleGPUHours}[:len(gpuColumns)], []float64{r.CPUHours})
		table.Row(slices.Concat(names, []string{report.Number(r.Jobs), report.Number(r.Attempts)}, view.Map(hours, view.BriefHours),
			r.waits(sim.Seconds.String, "-"))...)
	}
	for _, r := range v.Rows {
		r.Queue = view.BelowRoot(r.Queue)
		add(r.names(), r)
	}
	if len(v.Rows) > 1 {
		add([]string{"(all)", "", ""}[:len(v.columns)], v.Total)
	}
	return table.Flush()
}

func (v usageView) writeCSV(out io.Writer) error {
	seconds := func(s sim.Seconds) string { return strconv.FormatFloat(time.Duration(s).Seconds(), 'f', 3, 64) }
	hours := func(hours float64) string { return strconv.FormatFloat(hours, 'f', 6, 64) }
	records := [][]string{slices.Concat(v.columns,
		[]string{"jobs", "attempts", "gpu_hours", "cpu_hours", "waits", "mean_wait_s", "median_wait_s", "p95_wait_s", "max_wait_s"},
		[]string{"busy_gpu_hours", "idle_gpu_hours"})}
	for _, r := range v.Rows {
		names := view.Map(r.names(), report.Cell)
		if r.Day != "" {
			names[0] = r.Day // a spreadsheet should read it as a date
		}
		records = append(records, slices.Concat(names,
			[]string{strconv.Itoa(r.Jobs), strconv.Itoa(r.Attempts), hours(r.GPUHours), hours(r.CPUHours), strconv.Itoa(r.Waits)}, r.waits(seconds, ""),
			[]string{hours(r.BusyGPUHours), hours(r.IdleGPUHours)}))
	}
	return csv.NewWriter(out).WriteAll(records)
}

// parseTime reads a time, or a span before now. A day or a month stands for its start or, if end is
// set, for its end. A time without a zone is taken to be in now's zone.
func parseTime(text string, now time.Time, end bool) (time.Time, error) {
	written := strings.ToUpper(strings.Join(strings.Fields(text), "T"))
	switch written {
	case "NOW":
		return now, nil
	case "TODAY":
		written = now.Format(time.DateOnly)
	case "YESTERDAY":
		written = now.AddDate(0, 0, -1).Format(time.DateOnly)
	}
	for _, form := range []struct {
		layout, before string
		months, days   int
	}{
		{layout: "2006-1", months: 1},
		{layout: "2006-1-2", days: 1},
		{layout: "2006-1-2T15:04"},
		{layout: "2006-1-2T15:04:05"},
		{layout: "2006-1-2T15:04Z07:00"},
		{layout: "2006-1-2T15:04:05Z07:00"},
		{layout: "2006-1-2T15:04", before: now.Format("2006-1-2T")},
		{layout: "2006-1-2T15:04:05", before: now.Format("2006-1-2T")},
	} {
		if at, err := time.ParseInLocation(form.layout, form.before+written, now.Location()); err == nil && end {
			return at.AddDate(0, form.months, form.days), nil
		} else if err == nil {
			return at, nil
		}
	}
	span, err := job.ParseDuration(strings.TrimSuffix(strings.ToLower(strings.TrimSpace(text)), "ago"))
	if err != nil {
		return now, fmt.Errorf("%q is not a time: write a span such as 7d or 12h, today, yesterday, 2025-03, 2025-03-14, 2025-03-14T09:30 or 09:30", text)
	}
	return now.Add(-span), nil
}
