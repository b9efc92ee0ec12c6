package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/compat/slurm/hostlist"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/moment"
)

func newBookCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "book",
		Short: "Keep GPUs for some users, or nodes for maintenance, at a time to come",
		Long: `Keep GPUs or whole nodes for some users, or for nobody. Others use them until then,
and are evicted in time, with their warning and grace. The users just run their
jobs. Administrators book, and a queue's admins may within its guarantee.

A time is now, +2h, 18:00, "tomorrow 9:00", "fri 18:00", "5 jan" or
"2027-01-05 09:00", in your time zone, or as in RFC 3339.`,
		Example: `  allot book --from "fri 18:00" --for 2d --gpu 16 --users @vision
  allot book --from "tomorrow 9:00" --until 12:00 --nodes 'a-*' --maintenance`,
		Args: takesNothing,
	}
	spec, flags := new(allotv1.BookingSpec), cmd.Flags()
	from := flags.String("from", "now", "the `time` at which it begins")
	length := flags.String("for", "", "its `length`, such as 2d")
	until := flags.String("until", "", "the `time` at which it ends; a day alone is included")
	flags.Int32Var(&spec.Gpus, "gpu", 0, "keep this `number` of whole GPUs (default: all of the nodes that --nodes matches)")
	flags.StringSliceVar(&spec.Nodes, "nodes", nil, "only on the nodes whose names match these `patterns`, such as 'a-*' or 'a-[1-12]'")
	flags.StringSliceVar(&spec.GpuModels, "gpu-model", nil, "only GPUs of these `models`")
	flags.StringVar(&spec.Partition, "partition", "", "in this `partition`")
	flags.StringSliceVar(&spec.Users, "users", nil, "for these `users` and @groups")
	flags.BoolVar(&spec.Maintenance, "maintenance", false, "for nobody: nothing runs on the nodes meanwhile")
	flags.StringVarP(&spec.Queue, "queue", "q", "", "count against this `queue`'s guarantee (default: that of the users' own)")
	flags.StringVar(&spec.Note, "note", "", "a `text` that every user can read")
	force := flags.Bool("force", false, "take other queues' guarantees too, and evict work that is not preemptible")
	asJSON := addJSONFlag(cmd)
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case (*length == "") == (*until == ""):
			return usageError(cmd, errors.New("say how long it lasts, with either --for or --until"))
		case (len(spec.Users) > 0) == spec.Maintenance:
			return usageError(cmd, errors.New("say whom it is for, with either --users or --maintenance"))
		case flags.Changed("gpu") && spec.Gpus < 1 || spec.Gpus == 0 && len(spec.Nodes) == 0:
			return usageError(cmd, errors.New("say what to keep, with --gpu and a number above 0, or with --nodes"))
		case spec.Gpus == 0 && len(spec.GpuModels) > 0:
			return usageError(cmd, errors.New("--gpu-model needs --gpu, since without it whole nodes are kept"))
		}
		nodes, err := hostlist.Expand(strings.Join(spec.Nodes, ","))
		if err != nil {
			return fmt.Errorf("--nodes: %w", err)
		}
		spec.Users, spec.Nodes, spec.GpuModels = strings.Fields(strings.Join(spec.Users, " ")), nodes, view.Map(spec.GpuModels, strings.TrimSpace)
		return setBookingTimes(spec, *from, *length, *until, time.Now())
	}
	cmd.RunE = with(client.Dial, func(cmd *cobra.Command, api *client.Client, _ []string) error {
		made, err := api.CreateBooking(cmd.Context(), &allotv1.CreateBookingRequest{Spec: spec, Force: *force})
		if err != nil {
			return err
		}
		booking := view.NewBooking(made.GetBooking())
		if *asJSON {
			return printJSON(cmd, booking)
		}
		return view.WriteBookings(cmd.OutOrStdout(), []view.Booking{booking})
	})
	return cmd
}

// setBookingTimes reads when a booking begins, and either its length or its end.
func setBookingTimes(spec *allotv1.BookingSpec, from, length, until string, now time.Time) error {
	start, err := moment.ParseStart(from, now)
	if err != nil {
		return fmt.Errorf("--from: %w", err)
	}
	if !start.Equal(now) || until != "" { // else the server's own now counts, whatever this machine's clock says
		spec.StartTime = timestamppb.New(start)
	}
	if length != "" {
		span, err := job.ParseDuration(length)
		if err != nil {
			return fmt.Errorf("--for: %w", err)
		}
		spec.Length = durationpb.New(span)
		return nil
	}
	end, err := moment.ParseEnd(until, start, now)
	if err != nil {
		return fmt.Errorf("--until: %w", err)
	}
	spec.Length = durationpb.New(end.Sub(start))
	return nil
}
