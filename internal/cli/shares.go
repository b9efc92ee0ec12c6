package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/view"
)

func newSharesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "shares",
		Short: "Show what each queue and user has had lately, and who is served next",
		Long: `Show each queue and user among its siblings, in the order in which they would get
the next GPU. GPU-HOURS is past use, which counts for half after each half-life.
USED is its part of the siblings' hours, and SHARE is the part that it is due.`,
		Args: takesNothing,
	}
	asJSON := addJSONFlag(cmd)
	partition := cmd.Flags().String("partition", "", "show only this `partition`")
	cmd.RunE = with(client.Dial, func(cmd *cobra.Command, api *client.Client, _ []string) error {
		response, err := api.ListStandings(cmd.Context(), &allotv1.ListStandingsRequest{})
		if err != nil {
			return err
		}
		shares := view.NewShares(response)
		if cmd.Flags().Changed("partition") {
			shares.Standings = slices.DeleteFunc(shares.Standings, func(s view.Standing) bool { return s.Partition != *partition })
			if len(shares.Standings) == 0 {
				return fmt.Errorf("there is no partition %q", *partition)
			}
		}
		if *asJSON {
			return printJSON(cmd, shares)
		}
		return shares.WriteText(cmd.OutOrStdout())
	})
	return cmd
}
