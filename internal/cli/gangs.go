package cli

import (
	"context"
	"slices"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/view"
)

// describeGangs returns the sizes of a job's gangs, and where their members are.
func describeGangs(ctx context.Context, api *client.Client, found *allotv1.GetJobResponse) ([]view.Gang, error) {
	gangs := view.NewGangs(found)
	if !slices.ContainsFunc(gangs, func(g view.Gang) bool { return g.Running > 0 && len(g.LabelNames()) > 0 }) {
		return gangs, nil
	}
	running, err := api.AllAttempts(ctx, &allotv1.ListAttemptsRequest{Job: found.GetJob().GetId(), Outcomes: []allotv1.Outcome{allotv1.Outcome_OUTCOME_RUNNING}})
	if err != nil {
		return nil, err
	}
	cluster, err := api.ListNodes(ctx, &allotv1.ListNodesRequest{})
	for i := range gangs {
		gangs[i].Locate(running, cluster.GetNodes())
	}
	return gangs, err
}

// gangLines returns a line for each gang.
func gangLines(gangs []view.Gang) string {
	var text strings.Builder
	for i := range gangs {
		text.WriteString(gangs[i].String() + "\n")
	}
	return text.String()
}
