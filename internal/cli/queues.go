package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/view"
)

func newQueuesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "queues",
		Short: "Show what each queue is guaranteed, uses and waits for",
		Args:  takesNothing,
	}
	asJSON := addJSONFlag(cmd)
	partition := cmd.Flags().String("partition", "", "show only this `partition`")
	cmd.RunE = with(client.Dial, func(cmd *cobra.Command, api *client.Client, _ []string) error {
		response, err := api.ListQueues(cmd.Context(), &allotv1.ListQueuesRequest{})
		if err != nil {
			return err
		}
		queues := response.GetQueues()
		if cmd.Flags().Changed("partition") {
			queues = slices.DeleteFunc(queues, func(q *allotv1.Queue) bool { return q.GetPartition() != *partition })
			if len(queues) == 0 {
				return fmt.Errorf("there is no partition %q", *partition)
			}
		}
		if *asJSON {
			return printJSON(cmd, view.NewQueues(queues))
		}
		return view.WriteQueues(cmd.OutOrStdout(), queues)
	})
	return cmd
}
