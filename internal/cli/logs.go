package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/cli/follow"
	"github.com/allot/allot/internal/cli/term"
)

func newLogsCommand() *cobra.Command {
	var (
		request allotv1.WatchJobRequest
		style   follow.Style
		tail    int32
	)
	cmd := &cobra.Command{
		Use:   "logs JOB[.TASK]",
		Short: "Print the output of a job or a task",
		Long: `Print the stored output of every attempt, one after another, with stdout and stderr
apart. With -f it goes on until the job ends; Ctrl-C then only stops following.
If any output is missing, it says how much and exits with 1.`,
		Example: `  allot logs -f last
  allot logs --tail 1 --prefix 12
  allot logs 12.3 --attempt 2
  allot logs 12.sweep.0`,
		Args: takesJobs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("attempt") && request.GetAttemptNumber() < 1 {
				return errors.New("--attempt counts from 1")
			}
			if tail < 0 {
				return errors.New("--tail takes a number of lines, from 0")
			} else if cmd.Flags().Changed("tail") {
				request.Tail = &tail
			}
			api, target, err := client.DialRef(cmd.Context(), args)
			if err != nil {
				return err
			}
			request.Job, request.Task = target.Job, target.Task
			console, signals := term.NewConsole(), exit.CatchSignals()
			api.OnOutage = follow.NoteOutages(console)
			f := follow.New(api, console, &request, &style).Start(cmd.Context())
			if err := f.Wait(signals); err != nil {
				return err
			}
			switch attempts, hadOutput, err := f.Printed(); {
			case err != nil || hadOutput:
				return err
			case attempts > 0:
				return noteOutputPaths(cmd, api, target)
			case request.GetAttemptNumber() > 0:
				return fmt.Errorf("%s has no attempt %d", target, request.GetAttemptNumber())
			default:
				note(cmd, "%s has not started", target)
				return nil
			}
		},
	}
	cmd.Flags().BoolVarP(&request.Follow, "follow", "f", false, "go on until the job or the task has ended")
	cmd.Flags().Int32Var(&request.AttemptNumber, "attempt", 0, "only the attempts with this `number`, from 1")
	cmd.Flags().Int32VarP(&tail, "tail", "n", 0, "only this `number` of last lines of each attempt, and with -f all that follows")
	style.BindFlags(cmd.Flags())
	return cmd
}

// noteOutputPaths explains an empty log by naming the files that the output went to instead.
func noteOutputPaths(cmd *cobra.Command, api *client.Client, target client.Ref) error {
	found, err := api.GetJob(cmd.Context(), &allotv1.GetJobRequest{Job: target.Job})
	for _, stage := range found.GetSpec().GetStages() {
		if wanted := target.Task.GetStage(); stage.GetOutput() != "" && (wanted == "" || wanted == stage.GetName()) {
			note(cmd, "the output goes to %s", stage.GetOutput())
		}
	}
	return err
}
