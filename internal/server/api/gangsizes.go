package api

import (
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

const maxGangSizes = 2_000

// sizeChanges has by how many members a gang grew at each moment, in milliseconds since the epoch.
type sizeChanges map[int64]int32

// ListGangSizes counts the running attempts of each elastic gang of a job, over time.
func (h *Handlers) ListGangSizes(ctx context.Context, request *allotv1.ListGangSizesRequest) (*allotv1.ListGangSizesResponse, error) {
	return rpc.View(ctx, h.Store, func(r store.Reader) (*allotv1.ListGangSizesResponse, error) {
		found, spec, err := findJobAndSpec(r, job.ID(request.Job))
		if err != nil {
			return nil, err
		}
		byStage := map[int]sizeChanges{}
		for i := range spec.Stages {
			if spec.Stages[i].Elastic() {
				byStage[i] = sizeChanges{}
			}
		}
		response := new(allotv1.ListGangSizesResponse)
		if len(byStage) == 0 {
			return response, nil
		}
		err = r.EachAttemptResult(found.ID, nil, func(attempt store.AttemptResult) {
			if changes := byStage[attempt.Task.Stage]; changes != nil {
				changes[attempt.Started.UnixMilli()]++
				if !attempt.Ended.IsZero() {
					changes[attempt.Ended.UnixMilli()]--
				}
			}
		})
		for i := range spec.Stages {
			if sizes := byStage[i].sizes(); len(sizes) > 0 {
				response.Gangs = append(response.Gangs, &allotv1.GangSizes{Stage: spec.Stages[i].Name, Sizes: sizes})
			}
		}
		return response, err
	})
}

func (c sizeChanges) sizes() (all []*allotv1.GangSize) {
	var members int32
	for _, at := range slices.Sorted(maps.Keys(c)) {
		if c[at] != 0 {
			members += c[at]
			all = append(all, &allotv1.GangSize{Time: timestamppb.New(time.UnixMilli(at)), Members: members})
		}
	}
	return all[max(0, len(all)-maxGangSizes):]
}
