package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/report"
)

// whyView leads with the most telling wait. If nothing waits, its reason is the job's state.
type whyView struct {
	Reason  string     `json:"reason"`
	Message string     `json:"message"`
	Waits   []waitView `json:"waits"`
}

type waitView struct {
	Stage   string `json:"stage"`
	Tasks   int64  `json:"tasks"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

func newWhyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "why JOB",
		Short:   "Say why a job waits",
		Example: "  allot why last",
		Args:    takesJobs(1),
	}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		api, id, err := dialJob(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		answer, err := api.ExplainJob(cmd.Context(), &allotv1.ExplainJobRequest{Job: id})
		if err != nil {
			return err
		}
		j := viewJob(answer.GetJob())
		view := whyView{
			Reason:  string(j.State),
			Message: because(fmt.Sprintf("nothing waits: job %d %s", id, verb(j.State)), j.Note),
			Waits:   mapped(answer.GetWaits(), viewWait),
		}
		if len(view.Waits) > 0 {
			view.Reason, view.Message = view.Waits[0].Reason, view.Waits[0].Message
		} else if j.State == job.Failed {
			view.Message = "nothing waits: " + summaryWithCause(cmd.Context(), api, answer.GetJob())
		}
		return printResult(cmd, *asJSON, view, view.text(j))
	}
	return cmd
}

func (v whyView) text(j jobView) string {
	if len(v.Waits) == 0 {
		return v.Message + "\n"
	}
	var text strings.Builder
	for _, wait := range v.Waits {
		subject := fmt.Sprintf("job %d", j.ID)
		if len(j.Stages) > 1 {
			subject = "stage " + wait.Stage
		}
		if j.Counts.total() > 1 {
			subject += " has " + report.Count(int(wait.Tasks), "task") + " waiting"
		} else {
			subject += " waits"
		}
		fmt.Fprintln(&text, because(fmt.Sprintf("%s (%s)", subject, wait.Reason), wait.Message))
	}
	return text.String()
}

func viewWait(w *allotv1.Wait) waitView {
	return waitView{w.GetStage(), w.GetTasks(), w.GetReason(), w.GetMessage()}
}
