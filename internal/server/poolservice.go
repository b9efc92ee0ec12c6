package server

import (
	"context"
	"slices"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/pool"
	"github.com/allot/allot/internal/protocol/convert"
)

// poolService implements allotv1.PoolServiceHandler.
type poolService struct{ *Server }

func (p poolService) ListPools(ctx context.Context, _ *allotv1.ListPoolsRequest) (*allotv1.ListPoolsResponse, error) {
	var list []*allotv1.Pool
	err := p.loop.inspect(ctx, func(l *loop) error {
		for _, settings := range p.settings.Load().Sched.Pools {
			list = append(list, convert.PoolToAPI(&settings))
		}
		for _, src := range l.pools.sources {
			at := slices.IndexFunc(list, func(p *allotv1.Pool) bool { return p.Name == src.Pool })
			if at < 0 {
				at, list = len(list), append(list, &allotv1.Pool{Name: src.Pool, Partition: src.Partition, State: string(pool.Retiring)})
			}
			src.describe(list[at])
		}
		return nil
	})
	return &allotv1.ListPoolsResponse{Pools: list}, err
}

// describe adds the source to its pool. One that has a successor adds only its workers.
func (src *source) describe(message *allotv1.Pool) {
	if src.settings != nil {
		message.State, message.RetryTime = string(src.report.State), convert.TimeToAPI(src.report.RetryAt)
	}
	if src.settings != nil || message.State == string(pool.Retiring) {
		message.Engine, message.Reason = src.engine.Name(), src.report.Note
	}
	for _, w := range src.report.Workers {
		message.Workers = append(message.Workers, &allotv1.PoolWorker{
			Name: w.Name, State: string(w.State), Reason: w.Reason, Attempts: int32(w.Tasks), AskTime: convert.TimeToAPI(w.Asked),
		})
	}
}
