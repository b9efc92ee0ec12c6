package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/report"
)

// whyView is the result of `allot why`. Reason and Message are those of the first wait, which is the
// most telling. If nothing waits, Reason is the job's state.
type whyView struct {
	Reason  string      `json:"reason"`
	Message string      `json:"message"`
	Waits   []view.Wait `json:"waits"`
	Gangs   []view.Gang `json:"gangs,omitempty"` // only if nothing waits, since a wait's message says as much
}

func newWhyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "why JOB",
		Short:   "Say why a job waits, and when it is likely to start",
		Example: "  allot why last",
		Args:    takesJobs(1),
	}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = withJobs(client.DialJob, func(cmd *cobra.Command, api *client.Client, id int64) error {
		answer, err := api.ExplainJob(cmd.Context(), &allotv1.ExplainJobRequest{Job: id, Estimate: true})
		if err != nil {
			return err
		}
		j := view.NewJob(answer.GetJob())
		v := whyView{
			Reason:  string(j.State),
			Message: view.Because(fmt.Sprintf("nothing waits: job %d %s", id, view.Verb(j.State)), j.Note),
			Waits:   view.Map(answer.GetWaits(), view.NewWait),
		}
		switch {
		case len(v.Waits) > 0:
			v.Reason, v.Message = v.Waits[0].Reason, v.Waits[0].Message
		case j.State == job.Failed:
			v.Message = "nothing waits: " + summaryWithCause(cmd.Context(), api, answer.GetJob())
		case j.State == job.Running:
			found, err := api.GetJob(cmd.Context(), &allotv1.GetJobRequest{Job: id})
			if err == nil {
				v.Gangs, err = describeGangs(cmd.Context(), api, found)
			}
			if err != nil {
				return err
			}
		}
		return printResult(cmd, *asJSON, v, v.text(j))
	})
	return cmd
}

func (v whyView) text(j view.Job) string {
	if len(v.Waits) == 0 {
		return v.Message + "\n" + gangLines(v.Gangs)
	}
	var text strings.Builder
	for _, wait := range v.Waits {
		subject := fmt.Sprintf("job %d", j.ID)
		if len(j.Stages) > 1 {
			subject = "stage " + wait.Stage
		}
		if j.Counts.Total() > 1 {
			subject += " has " + report.Count(int(wait.Tasks), "task") + " waiting"
		} else {
			subject += " waits"
		}
		fmt.Fprintln(&text, view.Because(fmt.Sprintf("%s (%s)", subject, wait.Reason), wait.Message))
		text.WriteString(wait.EstimateLine(time.Now()))
	}
	return text.String()
}
