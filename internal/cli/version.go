package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/allot/allot/internal/base/version"
)

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print allot's version", Args: takesNothing}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *asJSON {
			return printJSON(cmd, map[string]string{"version": version.String()})
		}
		_, err := fmt.Fprintln(cmd.OutOrStdout(), "allot", version.String())
		return err
	}
	return cmd
}
