package api

import (
	"context"
	"slices"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/server/gate"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

// fullPage is the size in bytes at which a page of details takes no further job.
const fullPage = 1 << 20

// GetSite returns the nodes, the queues, and the server file's names for them.
func (h *Handlers) GetSite(ctx context.Context, _ *allotv1.GetSiteRequest) (*allotv1.GetSiteResponse, error) {
	survey, err := h.Backend.Survey(ctx, Nodes)
	if err != nil {
		return nil, err
	}
	settings, who := h.Settings.Load(), gate.RequestOf(ctx).Caller
	site := &allotv1.GetSiteResponse{
		User: who.Name, Nodes: convertAll(survey.Nodes, survey.nodeToAPI), PoolSizes: map[string]int32{}, IgnoreUnknownNames: h.Personal(),
	}
	if chosen := settings.Slurm.IgnoreUnknown; chosen != nil {
		site.IgnoreUnknownNames = *chosen
	}
	for _, pool := range settings.Sched.Pools {
		worker := state.NodeStatus{NodeSpec: state.NodeSpec{Partition: pool.Partition, Labels: pool.Labels, Users: pool.Users, Capacity: pool.Worker, Pool: pool.Name}}
		for _, device := range pool.Worker.Devices {
			worker.Devices = append(worker.Devices, state.DeviceStatus{Device: device})
		}
		site.Nodes, site.PoolSizes[pool.Name] = append(site.Nodes, convert.NodeToAPI(&worker)), int32(pool.MaxWorkers)
	}
	tree := settings.Sched.Queues
	usual, _ := tree.Route("", who.User) // nil if the user must name a queue
	for _, q := range tree.Queues {
		if q.IsLeaf() {
			routed, _ := tree.Route(q.Path, who.User)
			site.Queues = append(site.Queues, &allotv1.SiteQueue{Path: q.Path, DefaultPartition: q.DefaultPartition, Open: routed == q, IsDefault: usual == q})
		}
	}
	if usual != nil && usual.Created {
		site.Queues = append(site.Queues, &allotv1.SiteQueue{Path: usual.Path, DefaultPartition: usual.DefaultPartition, Open: true, IsDefault: true})
	}
	for _, q := range tree.LeafTemplates() {
		site.Queues = append(site.Queues, &allotv1.SiteQueue{Path: q.Path, DefaultPartition: q.DefaultPartition})
	}
	for _, n := range settings.Slurm.Names {
		site.Names = append(site.Names, &allotv1.SiteName{Kind: n.Kind, Name: n.Name, Queue: n.Queue, Partition: n.Partition, Require: n.Require, GpuModels: n.GPUModels})
	}
	return site, nil
}

// ListJobDetails returns a page of jobs, as far as the caller may see them.
func (h *Handlers) ListJobDetails(ctx context.Context, request *allotv1.ListJobDetailsRequest) (*allotv1.ListJobDetailsResponse, error) {
	if len(request.Numbers) > maxJobs {
		return nil, rpc.Errorf(connect.CodeInvalidArgument, "%d numbers are more than the limit of 1,000", len(request.Numbers))
	}
	filter := store.RecentFilter{
		EndedSince: convert.TimeFromAPI(request.EndedSince), Owner: request.User, Name: request.Name, After: job.ID(request.After), Limit: maxJobs + 1,
	}
	return rpc.View(ctx, h.Store, func(r store.Reader) (*allotv1.ListJobDetailsResponse, error) {
		found, err := selectJobs(r, filter, convert.Numbers[job.ID](request.Numbers))
		response, size := &allotv1.ListJobDetailsResponse{}, 0
		for i := range found {
			if i == maxJobs || size > fullPage {
				response.More = true
				break
			}
			detail, err := h.jobDetail(r, &found[i], h.Gate.Controls(ctx, &found[i]), request.EndedSince != nil)
			if err != nil {
				return nil, err
			}
			response.Jobs, size = append(response.Jobs, detail), size+proto.Size(detail)
		}
		return response, err
	})
}

func selectJobs(r store.Reader, filter store.RecentFilter, numbers []job.ID) ([]store.Job, error) {
	if len(numbers) == 0 {
		return r.RecentJobs(filter)
	}
	found, err := r.JobsAtOrBelow(numbers)
	return slices.DeleteFunc(found, func(j store.Job) bool {
		return j.ID <= filter.After || filter.Owner != "" && j.Owner.Name != filter.Owner || filter.Name != "" && j.Name != filter.Name ||
			j.State.Ended() && (filter.EndedSince.IsZero() || j.Ended.Before(filter.EndedSince))
	}), err
}

func (h *Handlers) jobDetail(r store.Reader, j *store.Job, controlled, withEnded bool) (*allotv1.JobDetail, error) {
	spec, err := r.Spec(j.ID)
	if err != nil {
		return nil, err
	}
	detail := &allotv1.JobDetail{
		Job: visible(jobToAPI(j), controlled), Spec: visible(convert.SpecToAPI(spec), controlled), Stopping: map[int64]allotv1.Outcome{},
	}
	for _, stage := range detail.Spec.Stages {
		if stage.Slurm != nil {
			stage.Slurm.Script = ""
		}
	}
	detail.Ranges, err = taskRanges(r, j)
	if err != nil {
		return nil, err
	}
	filter := store.AttemptFilter{Job: j.ID, Limit: maxAttempts + 1}
	if !withEnded {
		filter.Outcomes = []job.Outcome{job.OutcomeRunning}
	}
	attempts, err := r.Attempts(filter)
	detail.MoreAttempts = len(attempts) > maxAttempts
	for i := range min(len(attempts), maxAttempts) {
		a := &attempts[i]
		detail.Attempts = append(detail.Attempts, visible(h.Attempts.WithUse(attemptToAPI(spec, a)), controlled))
		if a.Outcome == job.OutcomeRunning && a.DesiredOutcome != "" {
			detail.Stopping[int64(a.ID)] = convert.OutcomeToAPI(a.DesiredOutcome)
		}
	}
	return detail, err
}

// taskRanges lists the tasks that neither run nor have succeeded. They have a record, or have not been
// reached yet.
func taskRanges(r store.Reader, j *store.Job) (ranges []*allotv1.TaskRange, _ error) {
	records := make([][]state.TaskRecord, len(j.Stages))
	if err := r.EachTask(j.ID, func(t state.TaskRecord) { records[t.Stage] = append(records[t.Stage], t) }); err != nil {
		return nil, err
	}
	for position, stage := range j.Stages {
		add := func(first, count int, is job.State, attempts int) {
			if is == job.Waiting && (stage.State.Ended() || stage.DesiredState != "") {
				is = job.Cancelled
			}
			if count > 0 && is != job.Running && is != job.Succeeded {
				ranges = appendRange(ranges, &allotv1.TaskRange{
					Stage: int32(position), First: int64(first), Count: int64(count), State: convert.StateToAPI(is), Attempts: int32(attempts),
				})
			}
		}
		unreached := stage.Next
		for _, t := range records[position] {
			add(unreached, t.Ordinal-unreached, job.Waiting, 0)
			add(t.Ordinal, 1, t.State, t.Attempts)
			unreached = max(unreached, t.Ordinal+1)
		}
		add(unreached, stage.Counts.Total()-unreached, job.Waiting, 0)
	}
	return ranges, nil
}

func appendRange(ranges []*allotv1.TaskRange, next *allotv1.TaskRange) []*allotv1.TaskRange {
	if len(ranges) > 0 {
		last := ranges[len(ranges)-1]
		if last.Stage == next.Stage && last.State == next.State && last.Attempts == next.Attempts && last.First+last.Count == next.First {
			last.Count += next.Count
			return ranges
		}
	}
	return append(ranges, next)
}

// RequeueJob stops the running attempts of a job or of one element, to run them again.
func (h *Handlers) RequeueJob(ctx context.Context, request *allotv1.RequeueJobRequest) (*allotv1.RequeueJobResponse, error) {
	var element *int
	if request.Element != nil {
		element = new(int(*request.Element))
	}
	err := h.Backend.Requeue(ctx, job.ID(request.Job), element, "it was requeued by "+gate.RequestOf(ctx).Caller.Name)
	h.auditJob(ctx, err, job.ID(request.Job), "requeue")
	return &allotv1.RequeueJobResponse{}, err
}
