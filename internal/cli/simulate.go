package cli

import (
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/report"
	"github.com/allot/allot/internal/sim"
	"github.com/allot/allot/internal/sim/scenario"
)

func newSimulateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "simulate SCENARIO.yaml | TRACE...",
		Short: "Try jobs on an imagined cluster",
		Long: `Run the real scheduler on a virtual clock, with no server and no commands, and
report utilisation, waits, and what never started.

Give a scenario file, traces, or both. A trace is a CSV file of Alibaba's GPU
trace or of Microsoft's ITP trace, or a folder of such files.

With --with, --add-gpus or --elastic it runs the same jobs twice, without the
change and with it, and sets the results side by side. "allot usage --scenario"
writes your own cluster's past as a scenario.`,
		Example: `  allot simulate scenario.yaml --placement round-robin
  allot simulate past.yaml --with new-queues.yaml
  allot simulate past.yaml --add-gpus 8
  allot simulate past.yaml --elastic 1/4 --checkpoint-every 30m
  allot simulate openb_node_list_gpu_node.csv openb_pod_list_default.csv
  allot simulate itp/ --nodes 176 --declare gpu=8 --hold-after never`,
	}
	flags := scenario.BindFlags(cmd.Flags())
	var change scenario.Change
	cmd.Flags().StringVar(&change.File, "with", "", "compare with what this queue `file`, server file or scenario says")
	cmd.Flags().IntVar(&change.GPUs, "add-gpus", 0, "compare with this `number` of GPUs more, on nodes like the cluster's own")
	elastic := cmd.Flags().String("elastic", "", "compare with gangs that may run with this `part` of their members, such as 1/4")
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		if len(paths) == 0 {
			return usageError(cmd, errors.New("name a scenario file or a trace"))
		}
		if cmd.Flags().Changed("add-gpus") && change.GPUs < 1 {
			return usageError(cmd, errors.New("--add-gpus takes a number from 1"))
		}
		if cmd.Flags().Changed("with") && change.File == "" {
			return usageError(cmd, errors.New("--with takes a file"))
		}
		if cmd.Flags().Changed("elastic") {
			part, err := resource.ParseAmount(*elastic)
			if err != nil || part <= 0 || part >= resource.One {
				return usageError(cmd, errors.New("--elastic takes a part between 0 and 1, such as 1/4 or 0.5"))
			}
			change.Elastic = part
		}
		flags.Stdin = cmd.InOrStdin()
		loaded, err := scenario.Load(paths, flags)
		if err != nil {
			return err
		}
		warn(cmd, view.Map(loaded.Warnings, report.Text))
		result, err := simulate(cmd, loaded, change, sim.Options{Attempts: *asJSON})
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd, result)
		}
		return result.WriteText(cmd.OutOrStdout())
	}
	return cmd
}

// simulation is the result of one run, or the comparison of two.
type simulation interface{ WriteText(io.Writer) error }

// simulate runs a scenario or, if there is a change, compares it with and without that.
func simulate(cmd *cobra.Command, loaded *scenario.Scenario, change scenario.Change, options sim.Options) (simulation, error) {
	if change == (scenario.Change{}) {
		return sim.Run(loaded, options)
	}
	changed, changes, err := loaded.With(change)
	if err != nil {
		return nil, err
	}
	warn(cmd, view.Map(changed.Warnings, report.Text))
	return sim.Compare(loaded, changed, changes, options)
}
