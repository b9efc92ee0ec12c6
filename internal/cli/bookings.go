package cli

import (
	"slices"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/protocol/report"
)

func newBookingsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bookings",
		Short: "List the bookings that have not ended",
		Args:  takesNothing,
	}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = with(client.Dial, func(cmd *cobra.Command, api *client.Client, _ []string) error {
		response, err := api.ListBookings(cmd.Context(), &allotv1.ListBookingsRequest{})
		if err != nil {
			return err
		}
		bookings := view.Map(response.GetBookings(), view.NewBooking)
		switch {
		case *asJSON:
			return printJSON(cmd, bookings)
		case len(bookings) == 0:
			note(cmd, "nothing is booked")
			return nil
		}
		return view.WriteBookings(cmd.OutOrStdout(), bookings)
	})
	return cmd
}

// noteBookings names the bookings that keep others from some of the nodes now.
func noteBookings(cmd *cobra.Command, api *client.Client, nodes ...*allotv1.Node) error {
	response, err := api.ListBookings(cmd.Context(), &allotv1.ListBookingsRequest{})
	for _, b := range view.Map(response.GetBookings(), view.NewBooking) {
		if b.State != "booked" && slices.ContainsFunc(nodes, func(n *allotv1.Node) bool { return b.Nodes[n.GetName()] != nil }) {
			note(cmd, "%s", report.Text(b.Keeps()))
		}
	}
	return err
}
