package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/suggest"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/convert"
)

func newJobsCommand() *cobra.Command {
	request := allotv1.ListJobsRequest{Activity: true}
	cmd := &cobra.Command{
		Use:   "jobs",
		Short: "List the jobs that wait or run",
		Long: `List jobs, with the GPUs and nodes that each holds now, and the reason why its
tasks wait. ` + "`allot why JOB`" + ` explains that reason.`,
		Example: `  allot jobs --all --mine
  allot jobs --queue vision --state waiting`,
		Args: takesNothing,
	}
	flags := cmd.Flags()
	flags.BoolVarP(&request.IncludeEnded, "all", "a", false, "list those that have ended too")
	flags.BoolVar(&request.Mine, "mine", false, "list only your own")
	flags.StringVarP(&request.User, "user", "u", "", "list only those of the user with this `name`")
	flags.StringVarP(&request.Queue, "queue", "q", "", "list only those in this `queue`, or below it")
	states := flags.StringSlice("state", nil, "list only those in these `states`: waiting, running, succeeded, failed or cancelled")
	cmd.MarkFlagsMutuallyExclusive("mine", "user")
	asJSON := addJSONFlag(cmd)
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		request.States, err = parseStates(*states)
		return err
	}
	cmd.RunE = with(client.Dial, func(cmd *cobra.Command, api *client.Client, _ []string) error {
		if !*asJSON {
			request.MaxNodes = view.MaxListedNodes
		}
		list, activities, err := api.AllJobs(cmd.Context(), &request)
		if err != nil {
			return err
		}
		jobs := view.Map(list, func(j *allotv1.Job) view.ListedJob { return view.NewListedJob(j, activities[j.GetId()]) })
		switch {
		case *asJSON:
			return printJSON(cmd, jobs)
		case len(jobs) == 0:
			note(cmd, "%s", explainEmptyList(&request))
			return nil
		}
		return view.WriteJobs(cmd.OutOrStdout(), jobs)
	})
	return cmd
}

func parseStates(words []string) (states []allotv1.State, _ error) {
	known := view.Map([]job.State{job.Waiting, job.Running, job.Succeeded, job.Failed, job.Cancelled}, func(s job.State) string { return string(s) })
	for _, word := range words {
		word = strings.ToLower(strings.TrimSpace(word))
		state := convert.StateToAPI(job.State(word))
		if state == allotv1.State_STATE_UNSPECIFIED {
			return nil, fmt.Errorf("--state: %q is not one of %s%s", word, strings.Join(known, ", "), suggest.Hint(word, known))
		}
		states = append(states, state)
	}
	return states, nil
}

func explainEmptyList(request *allotv1.ListJobsRequest) string {
	such := ""
	if request.GetMine() || request.GetUser() != "" || request.GetQueue() != "" || len(request.GetStates()) > 0 {
		such = "such "
	}
	if request.GetIncludeEnded() || len(request.GetStates()) > 0 {
		return "there are no " + such + "jobs"
	}
	return "no " + such + "job waits or runs; --all lists those that have ended"
}
