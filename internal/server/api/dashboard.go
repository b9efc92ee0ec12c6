package api

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/report"
	"github.com/allot/allot/internal/server/gate"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

const (
	maxNodes = 200 // in one overview

	// An overview is kept for overviewLifeFactor times as long as its survey held up the loop, within these bounds.
	overviewLifeFactor = 100
	minOverviewLife    = 500 * time.Millisecond
	maxOverviewLife    = 5 * time.Second
)

const tailBytes = 256 << 10

// dashboardService joins the dashboard's calls in this file to the gate's, which sign in and out.
type dashboardService struct {
	*Handlers
	*gate.Gate
}

// overview is one survey with its nodes in the order of their names, and what is made from it. It never changes.
type overview struct {
	*Survey

	queues []*allotv1.Queue
	totals *allotv1.Totals
	until  time.Time
}

// overviewCache lets all callers share an overview, so that the loop's work does not grow with their number.
type overviewCache struct {
	mu   sync.Mutex
	last *overview
}

func (c *overviewCache) get(ctx context.Context, backend Backend) (*overview, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.last != nil && time.Now().Before(c.last.until) {
		return c.last, nil
	}
	survey, err := backend.Survey(ctx, Nodes|Queues)
	if err != nil {
		return nil, err
	}
	until := time.Now().Add(min(max(overviewLifeFactor*survey.Took, minOverviewLife), maxOverviewLife))
	slices.SortFunc(survey.Nodes, func(a, b state.NodeStatus) int { return report.CompareNames(a.Name, b.Name) })
	c.last = &overview{survey, convertAll(survey.Queues, convert.QueueToAPI), sumUp(survey.Nodes, survey.Queues), until}
	return c.last, nil
}

func sumUp(nodes []state.NodeStatus, queues []state.QueueStatus) *allotv1.Totals {
	totals := &allotv1.Totals{Nodes: int32(len(nodes)), GpusByUser: map[string]float64{}}
	for _, q := range queues {
		if q.Leaf {
			totals.WaitingTasks += int64(q.WaitingTasks)
		}
	}
	for i := range nodes {
		node := &nodes[i]
		if node.State == state.NodeReady {
			totals.ReadyNodes++
		}
		if troubled(node) {
			totals.TroubledNodes++
		}
		totals.RunningTasks += int64(node.Attempts)
		totals.Cpus += node.Capacity.CPUs.Float()
		totals.UsedCpus += (node.Capacity.CPUs - node.FreeCPUs).Float()
		for _, device := range node.Devices {
			if device.Name == resource.GPU {
				addGPU(totals, node, &device)
			}
		}
	}
	return totals
}

func addGPU(totals *allotv1.Totals, node *state.NodeStatus, gpu *state.DeviceStatus) {
	totals.Gpus++
	rest := resource.One
	for _, share := range gpu.Shares {
		totals.GpusByUser[share.Owner] += share.Amount.Float()
		rest -= share.Amount
	}
	foreign := min(gpu.Foreign, rest)
	totals.ForeignGpus += foreign.Float()
	switch unused := (rest - foreign).Float(); {
	case node.State != state.NodeReady || gpu.State != state.DeviceReady:
		totals.WithdrawnGpus += unused
	case len(gpu.HeldFor) > 0:
		totals.HeldGpus += unused
	default:
		totals.FreeGpus += unused
	}
}

func troubled(node *state.NodeStatus) bool {
	return node.State != state.NodeReady ||
		slices.ContainsFunc(node.Devices, func(d state.DeviceStatus) bool { return d.State != state.DeviceReady || d.Foreign > 0 })
}

// mentions reports whether text, which must be in lower case, is part of anything that the dashboard
// shows of a node.
func mentions(node *state.NodeStatus, text string) bool {
	has := func(word string) bool { return strings.Contains(strings.ToLower(word), text) }
	return slices.ContainsFunc([]string{node.Name, node.Partition, node.Pool, string(node.State)}, has) ||
		slices.ContainsFunc(node.Devices, func(d state.DeviceStatus) bool {
			return has(d.Model) || slices.ContainsFunc(d.Shares, func(share state.Share) bool { return has(share.Owner) })
		})
}

// GetOverview returns the cluster's totals, with its queues or a page of its nodes.
func (h *Handlers) GetOverview(ctx context.Context, request *allotv1.GetOverviewRequest) (*allotv1.GetOverviewResponse, error) {
	cluster, err := h.overviews.get(ctx, h.Backend)
	if err != nil {
		return nil, err
	}
	response := &allotv1.GetOverviewResponse{Totals: cluster.totals, JobNames: map[int64]string{}}
	if request.Queues {
		response.Queues = cluster.queues
		return response, nil
	}
	var jobs []job.ID
	search, limit := strings.ToLower(strings.TrimSpace(request.Search)), pageSize(request.Limit, maxNodes)
	for i := range cluster.Nodes {
		node := &cluster.Nodes[i]
		if request.Troubled && !troubled(node) || !mentions(node, search) {
			continue
		}
		response.Found++
		if response.Found > request.Offset && len(response.Nodes) < limit {
			response.Nodes = append(response.Nodes, cluster.nodeToAPI(node))
			for _, device := range node.Devices {
				jobs = append(jobs, device.Jobs...)
			}
		}
	}
	slices.Sort(jobs)
	names, err := rpc.View(ctx, h.Store, func(r store.Reader) (map[job.ID]string, error) { return r.JobNames(slices.Compact(jobs)) })
	for id, name := range names {
		response.JobNames[int64(id)] = name
	}
	return response, err
}

// TailOutput returns the latest part of an attempt's output.
func (h *Handlers) TailOutput(ctx context.Context, request *allotv1.TailOutputRequest) (*allotv1.TailOutputResponse, error) {
	// An attempt's output is stored before its end. So if this record shows an end, the log that is read
	// next is complete.
	attempt, err := rpc.View(ctx, h.Store, func(r store.Reader) (state.AttemptRecord, error) {
		found, err := r.Attempt(job.ID(request.Job), job.AttemptID(request.Attempt))
		if errors.Is(err, store.ErrNotFound) {
			err = rpc.Errorf(connect.CodeNotFound, "job %d has no attempt %d", request.Job, request.Attempt)
		}
		return found, err
	})
	if err != nil {
		return nil, err
	}
	extent := tasklog.ExtentOf(&attempt)
	extent.Printed = cmp.Or(h.Attempts.Printed(attempt.ID), extent.Printed)
	printed := extent.Printed
	start := max(0, request.Offset, printed-tailBytes)
	log := h.Backend.Logs(ctx, attempt.Job).Reader(attempt.ID, start, func() tasklog.Extent { return extent })
	defer log.Close()
	response := &allotv1.TailOutputResponse{}
	for log.Offset() <= start+tailBytes {
		chunk, err := log.Next()
		if errors.Is(err, io.EOF) {
			if log.Offset() < printed {
				response.Output = append(response.Output, &allotv1.Output{Attempt: request.Attempt, Offset: printed, Loss: WhyOutputIsGone})
			}
			response.Complete = attempt.Outcome != job.OutcomeRunning
			break
		} else if err != nil {
			return nil, readError(attempt.Index, err)
		}
		response.Output = append(response.Output, &allotv1.Output{Attempt: request.Attempt, Offset: chunk.Offset, Stderr: chunk.Stderr, Data: chunk.Data})
	}
	return response, nil
}
