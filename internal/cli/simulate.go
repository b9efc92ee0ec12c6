package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/report"
	"github.com/allot/allot/internal/sim"
)

func newSimulateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "simulate SCENARIO.yaml | TRACE...",
		Short: "Try jobs on an imagined cluster",
		Long: `Run the real scheduler on a virtual clock, with no server and no commands, and
report utilisation, waits, and what never started.

Give a scenario file, traces, or both. A trace is a CSV file of Alibaba's GPU
trace or of Microsoft's ITP trace, or a folder of such files.`,
		Example: `  allot simulate scenario.yaml --placement round-robin
  allot simulate openb_node_list_gpu_node.csv openb_pod_list_default.csv
  allot simulate itp/ --nodes 176 --declare gpu=8 --hold-after never`,
	}
	flags := config.BindScenarioFlags(cmd.Flags())
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		if len(paths) == 0 {
			return usageError(cmd, errors.New("name a scenario file or a trace"))
		}
		flags.Stdin = cmd.InOrStdin()
		scenario, err := config.LoadScenario(paths, flags)
		if err != nil {
			return err
		}
		for _, warning := range scenario.Warnings {
			note(cmd, "warning: %s", report.Text(warning))
		}
		result, err := sim.Run(scenario, sim.Options{Attempts: *asJSON})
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
