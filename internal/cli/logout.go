package cli

import (
	"github.com/spf13/cobra"

	"github.com/allot/allot/internal/cli/client"
)

func newLogoutCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "logout",
		Short: "Forget the saved login",
		Long:  "Remove the saved login. Its token stays good until it expires or is revoked.",
		Args:  takesNothing,
		RunE: func(cmd *cobra.Command, _ []string) error {
			forgotten, err := client.ForgetLogin()
			if err == nil && !forgotten {
				note(cmd, "no login was saved")
			}
			return err
		},
	}
}
