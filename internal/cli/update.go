package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/model/job"
)

func newUpdateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "update JOB",
		Short: "Change a job's priority, queue, time limit or size, or pause it",
		Long:  "Change a job that waits or runs. Its running tasks stay where they are, unless --tasks shrinks its gang.",
		Example: `  allot update last --priority 10
  allot update 12 --time 3d
  allot update 12 --tasks 8
  allot update 12 --pause`,
		Args: takesJobs(1),
	}
	flags := cmd.Flags()
	priority := flags.Int32("priority", 0, "the new priority; a higher `number` goes first")
	queue := flags.String("queue", "", "the `queue` to move it to")
	limit := flags.String("time", "", "the new `time` limit of each attempt, running ones too; 0 lifts it")
	pause := flags.Bool("pause", false, "start no more of its tasks")
	resume := flags.Bool("resume", false, "start its tasks again")
	resizing := &allotv1.ResizeJobRequest{}
	flags.Int32Var(&resizing.Tasks, "tasks", 0, "the `number` of members that its elastic gang is to have")
	flags.StringVar(&resizing.Stage, "stage", "", "with --tasks: the `stage` to resize, if several are elastic")
	flags.StringVar(&resizing.Role, "role", "", "with --tasks: the `role` to resize, if several are elastic")
	cmd.MarkFlagsMutuallyExclusive("pause", "resume")
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request := &allotv1.UpdateJobRequest{}
		if flags.Changed("priority") {
			request.Priority = priority
		}
		if flags.Changed("queue") {
			request.Queue = queue
		}
		if flags.Changed("time") {
			duration, err := job.ParseDuration(*limit)
			if err != nil {
				return fmt.Errorf("--time: %w", err)
			}
			request.Time = durationpb.New(duration)
		}
		if *pause || *resume {
			request.Paused = pause
		}
		resizes := flags.Changed("tasks")
		switch {
		case !resizes && proto.Size(resizing) > 0:
			return errors.New("--stage and --role say what to resize: give --tasks too")
		case !resizes && proto.Size(request) == 0:
			return errors.New("there is nothing to change: give --priority, --queue, --time, --tasks, --pause or --resume")
		case resizes && proto.Size(request) > 0: // one of the two could be refused after the other was made
			return errors.New("--tasks goes with no other change: make each in a command of its own")
		}
		api, id, err := client.DialJob(cmd.Context(), args)
		if err != nil {
			return err
		}
		request.Job, resizing.Job = id, id
		var answer interface{ GetJob() *allotv1.Job }
		if resizes {
			answer, err = api.ResizeJob(cmd.Context(), resizing)
		} else {
			answer, err = api.UpdateJob(cmd.Context(), request)
		}
		if err != nil || !*asJSON {
			return err
		}
		return printJSON(cmd, view.NewJob(answer.GetJob()))
	}
	return cmd
}
