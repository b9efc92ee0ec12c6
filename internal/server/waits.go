package server

import (
	"context"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// explainingTurn is about the longest that a list of jobs holds up the loop at a time, after the turn's first
// job. That one is not counted, since it pays for a look at the nodes which the others may share.
const explainingTurn = 5 * time.Millisecond

func (s backend) Waits(ctx context.Context, ids []job.ID) (map[job.ID]state.Wait, error) {
	found := map[job.ID]state.Wait{}
	for {
		err := s.loop.glance(ctx, func(l *loop) error {
			var began time.Time
			for id, waits := range l.core.WhyEach(ids) {
				ids = ids[1:]
				if len(waits) > 0 {
					found[id] = waits[0]
				}
				if began.IsZero() {
					began = time.Now()
				} else if time.Since(began) > explainingTurn {
					break
				}
			}
			return nil
		})
		if err != nil || len(ids) == 0 {
			return found, err
		}
	}
}
