package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/allot/allot/internal/cli/doctor"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/protocol/report"
)

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this machine, and say how to mend what would not hold",
		Long: `Check the GPUs and their driver, cgroups, what a logout would end, limits, disks,
the clock and the server. It changes nothing, and exits with 1 if something would
break jobs. Its JSON holds no secret, and suits a bug report.`,
		Example: `  allot doctor
  allot doctor --json`,
		Args: takesNothing,
	}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		found := doctor.Examine(cmd.Context())
		if *asJSON {
			err = printJSON(cmd, found)
		} else {
			err = listFindings(cmd.OutOrStdout(), found)
		}
		if err == nil && !found.OK {
			return exit.Code(1)
		}
		return err
	}
	return cmd
}

func listFindings(out io.Writer, found doctor.Report) error {
	fmt.Fprintf(out, "allot %s on %s, kernel %s\n", found.Version, found.Platform, found.Kernel)
	table := report.NewTable(out)
	for _, finding := range found.Findings {
		table.Row(string(finding.Status), finding.Check, finding.Detail)
		if finding.Fix != "" {
			table.Row("", "", "fix: "+finding.Fix)
		}
	}
	return table.Flush()
}
