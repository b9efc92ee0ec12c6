package cli

import (
	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
)

func newReloadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Make the server read its file again",
		Long:  "Apply a changed server file while work runs. If the file has a mistake, nothing changes.",
		Args:  takesNothing,
	}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = with(client.Dial, func(cmd *cobra.Command, api *client.Client, _ []string) error {
		answer, err := api.Reload(cmd.Context(), &allotv1.ReloadRequest{})
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd, map[string][]string{"warnings": append([]string{}, answer.GetWarnings()...)})
		}
		warn(cmd, answer.GetWarnings())
		return nil
	})
	return cmd
}
