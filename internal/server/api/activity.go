package api

import (
	"context"
	"maps"
	"slices"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/report"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

// holding is what the running attempts of one job have.
type holding struct {
	gpus  resource.Amount
	nodes map[string]bool

	idleGPUs resource.Amount
	idleFor  time.Duration
}

func (h *holding) add(attempt *state.AttemptRecord, idleFor time.Duration) {
	h.nodes[attempt.Node], h.idleFor = true, max(h.idleFor, idleFor)
	for _, grant := range attempt.Devices {
		if grant.Name == resource.GPU {
			h.gpus += grant.Amount
			if idleFor > 0 {
				h.idleGPUs += grant.Amount
			}
		}
	}
}

// activities returns what each of the jobs that has not ended holds, and why it waits.
func (h *Handlers) activities(ctx context.Context, jobs []*allotv1.Job) (map[int64]*allotv1.Activity, error) {
	var waiting []job.ID
	held := map[job.ID]*holding{}
	for _, j := range jobs {
		if j.ExitCode == nil {
			held[job.ID(j.Id)] = &holding{nodes: map[string]bool{}}
		}
		if j.Counts.Waiting > 0 {
			waiting = append(waiting, job.ID(j.Id))
		}
	}
	activities, live := map[int64]*allotv1.Activity{}, slices.Sorted(maps.Keys(held))
	if len(live) == 0 {
		return activities, nil
	}
	err := h.Store.View(ctx, func(r store.Reader) error {
		return r.EachRunning(live[0], live[len(live)-1], func(attempt state.AttemptRecord) {
			if holder := held[attempt.Job]; holder != nil {
				holder.add(&attempt, h.Attempts.Use(attempt.ID).GPUIdleFor)
			}
		})
	})
	if err != nil {
		return nil, rpc.StoreError(err)
	}
	waits, err := h.Backend.Waits(ctx, waiting)
	for id, holder := range held {
		activity := &allotv1.Activity{Gpus: holder.gpus.Float(), Nodes: slices.SortedFunc(maps.Keys(holder.nodes), report.CompareNames)}
		activity.IdleGpus, activity.IdleFor = holder.idleGPUs.Float(), convert.SpanToAPI(holder.idleFor)
		if wait, waits := waits[id]; waits {
			activity.Wait = waitToAPI(wait)
		}
		activities[int64(id)] = activity
	}
	return activities, err
}

func waitToAPI(wait state.Wait) *allotv1.Wait {
	return &allotv1.Wait{Stage: wait.Stage, Tasks: int64(wait.Tasks), Reason: string(wait.Reason), Message: wait.Message}
}
