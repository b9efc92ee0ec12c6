package api

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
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

// overview is one survey with its nodes in the order of their names, and what is made from it.
type overview struct {
	*Survey

	queues []*allotv1.Queue
	until  time.Time

	mu   sync.Mutex
	jobs runningJobs // nil until a search has needed it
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
	survey, err := backend.Survey(ctx, Nodes|Queues|Bookings)
	if err != nil {
		return nil, err
	}
	until := time.Now().Add(min(max(overviewLifeFactor*survey.Took, minOverviewLife), maxOverviewLife))
	slices.SortFunc(survey.Nodes, func(a, b state.NodeStatus) int { return report.CompareNames(a.Name, b.Name) })
	c.last = &overview{Survey: survey, queues: convertAll(survey.Queues, convert.QueueToAPI), until: until}
	return c.last, nil
}

// runningJobs asks the store, since the core lists only the jobs that have devices.
func (o *overview) runningJobs(ctx context.Context, s *store.Store) (_ runningJobs, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.jobs == nil {
		o.jobs, err = rpc.View(ctx, s, readRunningJobs)
	}
	return o.jobs, err
}

func readRunningJobs(r store.Reader) (runningJobs, error) {
	nodes := map[job.ID][]string{}
	if err := r.EachRunning(func(a state.AttemptRecord) { nodes[a.Job] = append(nodes[a.Job], a.Node) }); err != nil {
		return nil, err
	}
	texts, err := r.SearchTexts(slices.Collect(maps.Keys(nodes)))
	if err != nil {
		return nil, err
	}
	jobs := runningJobs{}
	for id, text := range texts {
		for _, node := range nodes[id] {
			if jobs[node] == nil {
				jobs[node] = map[job.ID]string{}
			}
			jobs[node][id] = text
		}
	}
	return jobs, nil
}

// access says what one user is kept from: the nodes that run only others' tasks, and others' bookings.
type access struct {
	user   string
	booked map[string][]bookedRoom // by node
}

// bookedRoom is one node's part of a booking that is closed to the user.
type bookedRoom struct {
	booking *state.BookingStatus
	devices []resource.Grant
}

func (o *overview) accessOf(user queue.User) access {
	a := access{user.Name, map[string][]bookedRoom{}}
	for i := range o.Bookings {
		if b := &o.Bookings[i]; b.Closed && (b.Maintenance || !b.Users.Admits(user)) {
			for _, room := range b.Rooms {
				a.booked[room.Node] = append(a.booked[room.Node], bookedRoom{b, room.Devices})
			}
		}
	}
	return a
}

// keptFor says for whom a device is kept or, if device is nil, the whole node. It is empty if the user may have it.
func (a access) keptFor(node *state.NodeStatus, device *state.DeviceStatus) string {
	if len(node.Users) > 0 && !slices.Contains(node.Users, a.user) {
		return strings.Join(node.Users, ", ")
	}
	for _, room := range a.booked[node.Name] {
		hasDevice := device != nil && slices.ContainsFunc(room.devices, func(g resource.Grant) bool { return g.Is(device.Device) })
		if b := room.booking; b.GPUs == 0 || hasDevice {
			return fmt.Sprintf("%s (booking %d)", cmp.Or(strings.Join(b.Users.Words(), ", "), "maintenance"), b.ID)
		}
	}
	return ""
}

// availability is what the unused part of a device is to one user.
type availability int

const (
	free availability = iota
	keptForOthers
	heldForJobs
	withdrawn
)

func (a access) availabilityOf(node *state.NodeStatus, device *state.DeviceStatus) availability {
	switch {
	case node.State != state.NodeReady || device.State != state.DeviceReady:
		return withdrawn
	case len(device.HeldFor) > 0:
		return heldForJobs
	case a.keptFor(node, device) != "":
		return keptForOthers
	}
	return free
}

// unusedOf divides what no task has of a device into the part that is unused and the part in foreign use.
func unusedOf(device *state.DeviceStatus) (unused, foreign resource.Amount) {
	rest := resource.One
	for _, share := range device.Shares {
		rest -= share.Amount
	}
	foreign = min(device.Foreign, rest)
	return rest - foreign, foreign
}

func (o *overview) totals(user access) *allotv1.Totals {
	totals := &allotv1.Totals{Nodes: int32(len(o.Nodes)), GpusByUser: map[string]float64{}}
	for _, q := range o.Queues {
		if q.Leaf {
			totals.WaitingTasks += int64(q.WaitingTasks)
		}
	}
	unusedGPUs := [...]*float64{free: &totals.FreeGpus, keptForOthers: &totals.KeptGpus, heldForJobs: &totals.HeldGpus, withdrawn: &totals.WithdrawnGpus}
	for i := range o.Nodes {
		node := &o.Nodes[i]
		if node.State == state.NodeReady {
			totals.ReadyNodes++
		}
		if troubled(node) {
			totals.TroubledNodes++
		}
		totals.RunningTasks += int64(node.Attempts)
		totals.Cpus += node.Capacity.CPUs.Float()
		totals.UsedCpus += (node.Capacity.CPUs - node.FreeCPUs).Float()
		for j := range node.Devices {
			gpu := &node.Devices[j]
			if gpu.Name != resource.GPU {
				continue
			}
			totals.Gpus++
			for _, share := range gpu.Shares {
				totals.GpusByUser[share.Owner] += share.Amount.Float()
			}
			unused, foreign := unusedOf(gpu)
			totals.ForeignGpus += foreign.Float()
			*unusedGPUs[user.availabilityOf(node, gpu)] += unused.Float()
		}
	}
	return totals
}

func troubled(node *state.NodeStatus) bool {
	return node.State != state.NodeReady ||
		slices.ContainsFunc(node.Devices, func(d state.DeviceStatus) bool { return d.State != state.DeviceReady || d.Foreign > 0 })
}

// findNodes returns the nodes that a request asks for, on all pages.
func (h *Handlers) findNodes(ctx context.Context, cluster *overview, request *allotv1.GetOverviewRequest, user access) (found []*state.NodeStatus, err error) {
	search := parseNodeSearch(request.Search)
	var running runningJobs
	if len(search.terms) > 0 {
		running, err = cluster.runningJobs(ctx, h.Store)
	}
	for i := range cluster.Nodes {
		if node := &cluster.Nodes[i]; (!request.Troubled || troubled(node)) && search.matches(node, running[node.Name], user) {
			found = append(found, node)
		}
	}
	return found, err
}

// GetOverview returns the cluster's totals, with its queues or a page of its nodes.
func (h *Handlers) GetOverview(ctx context.Context, request *allotv1.GetOverviewRequest) (*allotv1.GetOverviewResponse, error) {
	cluster, err := h.overviews.get(ctx, h.Backend)
	if err != nil {
		return nil, err
	}
	user := cluster.accessOf(gate.RequestOf(ctx).Caller.User)
	response := &allotv1.GetOverviewResponse{Totals: cluster.totals(user), JobNames: map[int64]string{}}
	if request.Queues {
		response.Queues = cluster.queues
		return response, nil
	}
	found, err := h.findNodes(ctx, cluster, request, user)
	if err != nil {
		return nil, err
	}
	limit, offset := pageSize(request.Limit, maxNodes), max(0, int(request.Offset))
	if offset >= len(found) {
		offset = max(0, len(found)-1) / limit * limit
	}
	response.Found, response.Offset = int32(len(found)), int32(offset)
	var jobs []job.ID
	for _, node := range found[offset:min(offset+limit, len(found))] {
		message := cluster.nodeToAPI(node)
		for i := range node.Devices {
			message.Devices[i].KeptFor = user.keptFor(node, &node.Devices[i])
			jobs = append(jobs, node.Devices[i].Jobs...)
		}
		response.Nodes = append(response.Nodes, message)
	}
	slices.Sort(jobs)
	names, err := rpc.View(ctx, h.Store, func(r store.Reader) (map[job.ID]string, error) { return r.JobNames(slices.Compact(jobs)) })
	for id, name := range names {
		response.JobNames[int64(id)] = name
	}
	return response, err
}
