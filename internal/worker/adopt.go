package worker

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/supervise"
	"github.com/allot/allot/internal/wire"
)

// slowAdoption is when the wait for a supervisor's answer is worth a line in the log.
const slowAdoption = 5 * time.Second

// adopt takes in every supervisor that the folder's last worker left, alive or not,
// and returns the claim files of their attempts, also with an error. If an attempt
// may have been forgotten, it calls forgot before it removes the sign of that.
func (p *pool) adopt(ctx context.Context, forgot func() error) (claims []*os.File, err error) {
	ids, err := p.folder.List()
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		slow := time.AfterFunc(slowAdoption, func() {
			p.log.Warn("waiting for a supervisor that does not answer; if it is stuck, kill it", "supervisor", id)
		})
		link, status, files, err := p.folder.Adopt(ctx, id)
		slow.Stop()
		claims = append(claims, files...)
		if errors.Is(err, supervise.ErrGone) {
			status, err = p.bury(ctx, id, forgot)
		}
		if err != nil {
			return claims, err
		}
		p.admit(&supervisor{id: id, link: link, greeted: true}, status)
	}
	return claims, nil
}

// bury returns the results of a supervisor that has gone, once its task has gone too.
func (p *pool) bury(ctx context.Context, id supervise.ID, forgot func() error) (*wire.Status, error) {
	status, complete := p.folder.Remains(id)
	if complete {
		return status, nil
	}
	if err := p.sweep(ctx, id, 0); err != nil {
		return nil, err
	}
	return status, forgot()
}

func (p *pool) admit(s *supervisor, status *wire.Status) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, ended := range status.Ended {
		p.keep(s, job.AttemptID(ended.GetResult().GetAttempt()))
	}
	s.running, s.pid, s.limits = job.AttemptID(status.Running), int(status.Pid), status.Limits
	if s.running != 0 {
		p.keep(s, s.running)
	}
	p.observe(status)
	if s.link == nil {
		p.tidy(s)
		return
	}
	p.watch(s)
	if s.running == 0 {
		p.rest(s)
	}
}
