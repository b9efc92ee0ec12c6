package api

import (
	"context"
	"slices"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/report"
	"github.com/allot/allot/internal/server/live"
)

// activities returns what each of the jobs that has not ended holds, and why it waits.
func (h *Handlers) activities(ctx context.Context, jobs []*allotv1.Job, maxNodes int) (map[int64]*allotv1.Activity, error) {
	var waiting []job.ID
	activities := map[int64]*allotv1.Activity{}
	for _, j := range jobs {
		if j.ExitCode != nil {
			continue
		}
		activities[j.Id] = holdingToAPI(h.Attempts.Holding(job.ID(j.Id)), maxNodes)
		if j.Counts.Waiting > 0 {
			waiting = append(waiting, job.ID(j.Id))
		}
	}
	if len(waiting) == 0 {
		return activities, nil
	}
	waits, err := h.Backend.Waits(ctx, waiting)
	for id, wait := range waits {
		activities[int64(id)].Wait = waitToAPI(wait)
	}
	return activities, err
}

func holdingToAPI(held live.Holding, maxNodes int) *allotv1.Activity {
	nodes := held.Nodes
	if 0 < maxNodes && maxNodes < len(nodes) {
		nodes = []string{slices.MinFunc(nodes, report.CompareNames)}
	}
	slices.SortFunc(nodes, report.CompareNames)
	return &allotv1.Activity{
		Gpus: held.GPUs.Float(), Nodes: nodes, NodeCount: int32(len(held.Nodes)),
		IdleGpus: held.IdleGPUs.Float(), IdleFor: convert.SpanToAPI(held.IdleFor),
	}
}

func waitToAPI(wait state.Wait) *allotv1.Wait {
	return &allotv1.Wait{Stage: wait.Stage, Tasks: int64(wait.Tasks), Reason: string(wait.Reason), Message: wait.Message}
}
