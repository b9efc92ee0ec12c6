package cli

import (
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/view"
)

func newUnbookCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "unbook BOOKING",
		Short:   "Cancel a booking",
		Long:    "Cancel a booking, whether or not it has begun. What runs in its room goes on.",
		Example: "  allot unbook 3",
		Args:    takes("a booking's number", 1),
	}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = with(client.Dial, func(cmd *cobra.Command, api *client.Client, args []string) error {
		id, err := strconv.ParseInt(args[0], 10, 64)
		if err != nil {
			return fmt.Errorf("%q is not a booking's number: `allot bookings` lists them", args[0])
		}
		response, err := api.CancelBooking(cmd.Context(), &allotv1.CancelBookingRequest{Id: id})
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd, view.NewBooking(response.GetBooking()))
		}
		note(cmd, "booking %d is cancelled", id)
		return nil
	})
	return cmd
}
