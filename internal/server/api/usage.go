package api

import (
	"context"
	"errors"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/server/gate"
	"github.com/allot/allot/internal/server/history"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

const defaultPeriod = 30 * 24 * time.Hour

// GetUsage sums what jobs were given within a period.
func (h *Handlers) GetUsage(ctx context.Context, request *allotv1.GetUsageRequest) (*allotv1.GetUsageResponse, error) {
	now := time.Now()
	period, err := periodOf(request.Period, now)
	if err != nil {
		return nil, err
	}
	groupOf, known := groupings[request.By]
	if !known {
		return nil, rpc.Errorf(connect.CodeInvalidArgument, "%s is not a grouping", request.By)
	}
	usage := history.NewUsage(period, func(g history.Group) history.Group {
		group := groupOf(g)
		if request.Daily {
			group.Day = g.Day
		}
		return group
	})
	usage.UseSoFar = h.Attempts.Use
	defer h.Store.HoldExpiry()()
	retention, err := h.walk(ctx, period, now, usage, func() error { return nil })
	if err != nil {
		return nil, err
	}
	estimated, err := rpc.View(ctx, h.Store, usage.AddRemoved)
	if err != nil {
		return nil, err
	}
	response := &allotv1.GetUsageResponse{
		Period: &allotv1.Period{Since: timestamppb.New(period.Since), Until: timestamppb.New(period.Until)},
		Total:  sumToAPI(usage.Total()), Estimated: estimated,
	}
	for _, sum := range usage.Sums() {
		response.Rows = append(response.Rows, sumToAPI(sum))
	}
	if retention > 0 {
		response.Retention = durationpb.New(retention)
	}
	return response, nil
}

var groupings = map[allotv1.Grouping]func(history.Group) history.Group{
	allotv1.Grouping_GROUPING_UNSPECIFIED: func(g history.Group) history.Group { return history.Group{User: g.User, Queue: g.Queue} },
	allotv1.Grouping_GROUPING_ALL:         func(history.Group) history.Group { return history.Group{} },
	allotv1.Grouping_GROUPING_USER:        func(g history.Group) history.Group { return history.Group{User: g.User} },
	allotv1.Grouping_GROUPING_QUEUE:       func(g history.Group) history.Group { return history.Group{Queue: g.Queue} },
}

// ListStandings says how past use orders queues and users.
func (h *Handlers) ListStandings(ctx context.Context, _ *allotv1.ListStandingsRequest) (*allotv1.ListStandingsResponse, error) {
	survey, err := h.Backend.Survey(ctx, Standings)
	if err != nil {
		return nil, err
	}
	return &allotv1.ListStandingsResponse{Standings: convertAll(survey.Standings, standingToAPI), HalfLife: convert.SpanToAPI(h.Settings.Load().Sched.HalfLife)}, nil
}

func standingToAPI(s *state.Standing) *allotv1.Standing {
	return &allotv1.Standing{
		Partition: s.Partition, Queue: s.Queue, User: s.User, GpuHours: s.Hours, Gpus: s.Held.Float(),
		Share: s.Share, Used: s.Used, Rank: int32(s.Rank), Waiting: s.Waiting, Excused: s.Excused,
	}
}

// GetScenario streams a period's jobs as a file for `allot simulate`.
func (h *Handlers) GetScenario(ctx context.Context, request *allotv1.GetScenarioRequest, stream *connect.ServerStream[allotv1.GetScenarioResponse]) error {
	now := time.Now()
	period, err := periodOf(request.Period, now)
	if err != nil {
		return err
	}
	survey, err := h.Backend.Survey(ctx, Nodes)
	if err != nil {
		return err
	}
	var nodes []state.NodeSpec
	for i := range survey.Nodes {
		nodes = append(nodes, survey.Nodes[i].NodeSpec)
	}
	scenario, err := history.NewScenario(period, h.Settings.Load().Sched, nodes, gate.RequestOf(ctx).Caller.Admin)
	if err != nil {
		return err
	}
	retention, err := h.walk(ctx, period, now, scenario, func() error {
		return stream.Send(&allotv1.GetScenarioResponse{Text: scenario.Take()})
	})
	if err != nil {
		return err
	}
	warnings, err := scenario.Close()
	if err != nil {
		return err
	}
	if retention > 0 {
		warnings = append(warnings, "jobs that ended more than "+job.FormatDuration(retention)+" ago may have been removed")
	}
	return stream.Send(&allotv1.GetScenarioResponse{Text: scenario.Take(), Warnings: warnings})
}

// walk shows a period's jobs to visitor, and calls stepped after each step, which has a view of the store to
// itself. It returns what retentionWithin does.
func (h *Handlers) walk(ctx context.Context, period history.Period, now time.Time, visitor history.Visitor, stepped func() error) (time.Duration, error) {
	for walk := history.NewWalk(period, now, visitor); ctx.Err() == nil; {
		more, err := rpc.View(ctx, h.Store, walk.Step)
		if errors.Is(err, history.ErrTooLong) {
			return 0, connect.NewError(connect.CodeResourceExhausted, history.ErrTooLong)
		} else if err != nil {
			return 0, err
		}
		if err := stepped(); err != nil {
			return 0, err
		}
		if !more {
			return h.retentionWithin(ctx, period, now)
		}
	}
	return 0, ctx.Err()
}

// retentionWithin returns how far back all jobs are still kept, if the retention or the history's
// budget may have removed some of the period's jobs. Otherwise it returns zero.
func (h *Handlers) retentionWithin(ctx context.Context, period history.Period, now time.Time) (time.Duration, error) {
	retention := h.Settings.Load().Retention
	removed, err := rpc.View(ctx, h.Store, store.Reader.RemovedUntil)
	if age := max(now.Sub(removed).Truncate(time.Second), time.Second); removed.After(period.Since) && (retention == 0 || age < retention) {
		return age, err
	}
	if period.Since.Before(now.Add(-retention)) {
		return retention, err
	}
	return 0, err
}

func periodOf(message *allotv1.Period, now time.Time) (history.Period, error) {
	period := history.Period{Until: now}
	if until := message.GetUntil(); until != nil && until.AsTime().Before(now) {
		period.Until = until.AsTime()
	}
	period.Since = period.Until.Add(-defaultPeriod)
	if since := message.GetSince(); since != nil {
		period.Since = since.AsTime()
	}
	if earliest := time.Unix(0, 0); period.Since.Before(earliest) { // the store counts nanoseconds from then
		period.Since = earliest
	}
	period.Since, period.Until = period.Since.UTC(), period.Until.UTC()
	if !period.Since.Before(period.Until) {
		return period, rpc.Errorf(connect.CodeInvalidArgument, "the period is empty: it must begin before it ends, and before now")
	}
	return period, nil
}

func sumToAPI(sum *history.Sum) *allotv1.Usage {
	waits := sum.Waits.Spread()
	day := ""
	if !sum.Day.IsZero() {
		day = sum.Day.Format(time.DateOnly)
	}
	return &allotv1.Usage{
		User: sum.User, Queue: sum.Queue, Jobs: int64(sum.Jobs), Attempts: int64(sum.Attempts), Day: day,
		GpuHours: sum.GPU, BusyGpuHours: sum.BusyGPU, IdleGpuHours: sum.IdleGPU, CpuHours: sum.CPU,
		Waits: int64(waits.Count), MeanWait: durationpb.New(waits.Mean), MedianWait: durationpb.New(waits.Median),
		P95Wait: durationpb.New(waits.P95), MaxWait: durationpb.New(waits.Max),
	}
}
