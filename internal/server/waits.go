package server

import (
	"context"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// explainingTurn is about the longest that a list of jobs holds up the loop at a time.
const explainingTurn = 2 * time.Millisecond

func (s backend) Waits(ctx context.Context, ids []job.ID) (map[job.ID]state.Wait, error) {
	found := map[job.ID]state.Wait{}
	for len(ids) > 0 {
		err := s.loop.inspect(ctx, func(l *loop) error {
			for began := time.Now(); len(ids) > 0 && time.Since(began) < explainingTurn; ids = ids[1:] {
				if waits, _ := l.core.Why(ids[0]); len(waits) > 0 { // it fails for a job that has just ended
					found[ids[0]] = waits[0]
				}
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}
