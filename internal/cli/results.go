package cli

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/protocol/report"
)

// maxResultNotes bounds the notes on tasks whose reports had faults.
const maxResultNotes = 3

func newResultsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "results JOB[.TASK]",
		Short: "Print each task's parameters beside the numbers that it reported",
		Long: `Print a row for each task: its parameters, state, time, and the last value of each
name that it gave to ` + "`allot report`" + ` or wrote to $ALLOT_REPORT. The values of running
tasks are current. In a sort, NaN and missing values come last. After
` + "`allot rerun --failed`" + `, the tasks that did not run again are there too.`,
		Example: `  allot results last --sort loss
  allot results 12 --sort -accuracy --csv > sweep.csv
  allot results 12 --series --csv > curves.csv`,
		Args: takesJobs(1),
	}
	var request allotv1.ExportResultsRequest
	cmd.Flags().StringSliceVar(&request.Sort, "sort", nil, "put the least of this `name` first or, as -NAME, the greatest")
	cmd.Flags().StringSliceVar(&request.Stages, "stage", nil, "only the tasks of the stage with this `name`")
	series := cmd.Flags().Bool("series", false, "print the course of each number by step, for plots")
	asCSV := cmd.Flags().Bool("csv", false, "print CSV")
	asJSON := addJSONFlag(cmd)
	cmd.RunE = withJobs(client.DialRef, func(cmd *cobra.Command, api *client.Client, target client.Ref) (err error) {
		if *asCSV && *asJSON {
			return errors.New("give --csv or --json, not both")
		}
		ctx, out := cmd.Context(), cmd.OutOrStdout()
		var results client.Results
		if target.Task == nil {
			request.Job, request.WithEarlier = target.Job, true
			results, err = api.AllResults(ctx, &request)
		} else {
			results, err = api.TaskResults(ctx, target)
		}
		if err != nil {
			return err
		}
		table := view.ResultTable{Results: results, Job: target.Job, CSV: *asCSV}
		switch {
		case *series:
			err = printSeries(cmd, api, table, *asJSON)
		case *asJSON:
			err = report.ResultsJSON(out, slices.Values(results.Rows))
		default:
			err = table.Write(out)
		}
		noteResults(cmd, table)
		return err
	})
	return cmd
}

func printSeries(cmd *cobra.Command, api *client.Client, table view.ResultTable, asJSON bool) error {
	table.Rows = slices.DeleteFunc(slices.Clone(table.Rows), func(row *allotv1.TaskResult) bool { return len(row.GetValues()) == 0 })
	series, err := api.AllSeries(cmd.Context(), table.Job, table.Rows)
	switch {
	case err != nil:
		return err
	case asJSON:
		return printJSON(cmd, view.NewSeries(table.Rows, series))
	}
	return table.WriteSeries(cmd.OutOrStdout(), series)
}

// noteResults says what a table cannot show.
func noteResults(cmd *cobra.Command, table view.ResultTable) {
	for _, key := range table.Header.GetUnknownKeys() {
		note(cmd, "no task has reported %q yet, so it has no part in the order", key)
	}
	faulty, name := 0, table.TaskNamer()
	for _, row := range table.Rows {
		if row.GetNote() == "" {
			continue
		}
		faulty++
		if faulty <= maxResultNotes {
			note(cmd, "%s", view.Because("task "+view.WithParams(name(row), row.GetParams()), row.GetNote()))
		}
	}
	if faulty > maxResultNotes {
		note(cmd, "%s in all had reports skipped; --json has each one's note", report.Count(faulty, "task"))
	}
}
