package cli

import (
	"github.com/spf13/cobra"

	"github.com/allot/allot/internal/cli/local"
	"github.com/allot/allot/internal/files/home"
)

func newDownCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "down",
		Short: "Stop the server on this machine",
		Long: `Stop the server in ALLOT_HOME, and return once it has gone. It refuses while tasks
run. Jobs that wait, and all history, are there again after the next ` + "`allot up`.",
		Example: "  allot down --force",
		Args:    takesNothing,
	}
	force := cmd.Flags().Bool("force", false, "cancel the jobs that have tasks running, and kill those at once")
	cmd.RunE = with(home.Default, func(cmd *cobra.Command, h home.Home, _ []string) error {
		stopped, err := local.Down(cmd.Context(), h, *force)
		if err == nil && !stopped {
			note(cmd, "no server is running in %s", h)
		}
		return err
	})
	return cmd
}
