package server

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/server/store"
)

const (
	maxNodes = 200 // in one overview

	// A survey is kept for surveyThrift times as long as it held up the loop, within these bounds.
	surveyThrift  = 100
	minSurveyLife = 500 * time.Millisecond
	maxSurveyLife = 5 * time.Second
)

// survey is one look at the whole cluster, which never changes.
type survey struct {
	nodes    []state.NodeStatus // by name
	releases map[string]string  // of their workers
	queues   []*allotv1.Queue
	totals   *allotv1.Totals
	until    time.Time
}

// surveyor lets all callers share a survey, so that the loop's work does not grow with their number.
type surveyor struct {
	mu   sync.Mutex
	last *survey
}

func (s *surveyor) survey(ctx context.Context, l *loop) (*survey, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last != nil && time.Now().Before(s.last.until) {
		return s.last, nil
	}
	var (
		fresh  survey
		queues []state.QueueStatus
	)
	err := l.inspect(ctx, func(l *loop) error {
		began := time.Now()
		// What these share with the core is a node's spec, which the core replaces and never edits.
		fresh.nodes, queues = l.core.Nodes(), l.core.Queues()
		fresh.releases = make(map[string]string, len(fresh.nodes))
		for i := range fresh.nodes {
			fresh.releases[fresh.nodes[i].Name] = l.releaseOf(fresh.nodes[i].Name)
		}
		fresh.until = time.Now().Add(min(max(surveyThrift*time.Since(began), minSurveyLife), maxSurveyLife))
		return nil
	})
	if err != nil {
		return nil, err
	}
	sortByName(fresh.nodes)
	fresh.totals = sumUp(fresh.nodes, queues)
	for i := range queues {
		fresh.queues = append(fresh.queues, convert.QueueToAPI(&queues[i]))
	}
	s.last = &fresh
	return s.last, nil
}

var digits = lazy.Regexp(`\d+`)

// sortByName puts gpu-2 before gpu-10.
func sortByName(nodes []state.NodeStatus) {
	padded := make(map[string]string, len(nodes))
	for i := range nodes {
		padded[nodes[i].Name] = digits().ReplaceAllStringFunc(nodes[i].Name, func(number string) string {
			return strings.Repeat("0", max(0, 10-len(number))) + number
		})
	}
	slices.SortFunc(nodes, func(a, b state.NodeStatus) int {
		return cmp.Or(strings.Compare(padded[a.Name], padded[b.Name]), strings.Compare(a.Name, b.Name))
	})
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

// mentions takes text in lower case.
func mentions(node *state.NodeStatus, text string) bool {
	has := func(word string) bool { return strings.Contains(strings.ToLower(word), text) }
	return slices.ContainsFunc([]string{node.Name, node.Partition, node.Pool, string(node.State)}, has) ||
		slices.ContainsFunc(node.Devices, func(d state.DeviceStatus) bool {
			return has(d.Model) || slices.ContainsFunc(d.Shares, func(share state.Share) bool { return has(share.Owner) })
		})
}

func (d dashboardService) GetOverview(ctx context.Context, request *allotv1.GetOverviewRequest) (*allotv1.GetOverviewResponse, error) {
	cluster, err := d.loop.surveyor.survey(ctx, d.loop)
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
	for i := range cluster.nodes {
		node := &cluster.nodes[i]
		if request.Troubled && !troubled(node) || !mentions(node, search) {
			continue
		}
		response.Found++
		if response.Found > request.Offset && len(response.Nodes) < limit {
			shown := convert.NodeToAPI(node)
			shown.Version = cluster.releases[node.Name]
			response.Nodes = append(response.Nodes, shown)
			for _, device := range node.Devices {
				jobs = append(jobs, device.Jobs...)
			}
		}
	}
	slices.Sort(jobs)
	names, err := view(ctx, d.store, func(r store.Reader) (map[job.ID]string, error) { return r.JobNames(slices.Compact(jobs)) })
	for id, name := range names {
		response.JobNames[int64(id)] = name
	}
	return response, err
}
