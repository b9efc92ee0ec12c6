package cli

import (
	"github.com/spf13/cobra"

	"github.com/allot/allot/internal/base/version"
)

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print allot's version", Args: takesNothing}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return printResult(cmd, *asJSON, map[string]string{"version": version.String()}, "allot "+version.String()+"\n")
	}
	return cmd
}
