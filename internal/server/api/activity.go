package api

import (
	"context"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/server/live"
)

// holding is what the running attempts of one job have.
type holding struct {
	gpus  resource.Amount
	nodes []string

	idleGPUs resource.Amount
	idleFor  time.Duration
}

// add counts an attempt. Those of one node must come together.
func (h *holding) add(attempt *live.Attempt) {
	if len(h.nodes) == 0 || h.nodes[len(h.nodes)-1] != attempt.Node {
		h.nodes = append(h.nodes, attempt.Node)
	}
	h.gpus += attempt.GPUs
	if idleFor := attempt.Use().GPUIdleFor; idleFor > 0 {
		h.idleGPUs, h.idleFor = h.idleGPUs+attempt.GPUs, max(h.idleFor, idleFor)
	}
}

// activities returns what each of the jobs that has not ended holds, and why it waits.
func (h *Handlers) activities(ctx context.Context, jobs []*allotv1.Job) (map[int64]*allotv1.Activity, error) {
	var waiting []job.ID
	held := map[job.ID]*holding{}
	for _, j := range jobs {
		if j.ExitCode == nil {
			held[job.ID(j.Id)] = new(holding)
		}
		if j.Counts.Waiting > 0 {
			waiting = append(waiting, job.ID(j.Id))
		}
	}
	activities := map[int64]*allotv1.Activity{}
	if len(held) == 0 {
		return activities, nil
	}
	waits, err := h.Backend.Waits(ctx, waiting)
	if err != nil {
		return nil, err
	}
	for attempt := range h.Attempts.NodeByNode {
		if holder := held[attempt.Job]; holder != nil {
			holder.add(attempt)
		}
	}
	for id, holder := range held {
		activity := &allotv1.Activity{Gpus: holder.gpus.Float(), Nodes: holder.nodes}
		activity.IdleGpus, activity.IdleFor = holder.idleGPUs.Float(), convert.SpanToAPI(holder.idleFor)
		if wait, waits := waits[id]; waits {
			activity.Wait = waitToAPI(wait)
		}
		activities[int64(id)] = activity
	}
	return activities, nil
}

func waitToAPI(wait state.Wait) *allotv1.Wait {
	return &allotv1.Wait{Stage: wait.Stage, Tasks: int64(wait.Tasks), Reason: string(wait.Reason), Message: wait.Message}
}
