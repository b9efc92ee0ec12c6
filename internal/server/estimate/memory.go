package estimate

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/server/store"
	"github.com/allot/allot/internal/sim/forecast"
)

// maxUnderway is how many jobs that have not ended are read for each forecast.
const maxUnderway = 500

// Memory reads from the store what forecasts learn from. It reads a job that has ended only once.
type Memory struct {
	Store *store.Store

	ended map[store.JobEnd]*forecast.Past
}

// Past implements Source. What it has read is kept even if ctx ends first.
func (m *Memory) Past(ctx context.Context, moment *forecast.Moment) (all []*forecast.Past, _ error) {
	var ends []store.JobEnd
	err := m.Store.View(ctx, func(r store.Reader) (err error) {
		ends, err = r.LastEnded(forecast.MaxPast)
		return err
	})
	if err != nil {
		return nil, err
	}
	known := m.ended
	m.ended = make(map[store.JobEnd]*forecast.Past, len(ends))
	for _, end := range ends {
		m.ended[end] = known[end]
	}
	for _, end := range ends {
		if m.ended[end] == nil {
			m.ended[end], err = m.read(ctx, end.Job, nil)
		}
		if err != nil {
			return nil, err
		}
	}
	all = slices.Collect(maps.Values(m.ended))
	underway := moment.Underway()
	for _, record := range underway[:min(len(underway), maxUnderway)] {
		p, err := m.read(ctx, record.ID, record)
		if err != nil {
			return nil, err
		}
		all = append(all, p)
	}
	return slices.DeleteFunc(all, func(p *forecast.Past) bool { return p == nil }), nil
}

// read returns the Past of a job, or nil if it is gone or damaged. record is nil for a job that has ended.
func (m *Memory) read(ctx context.Context, id job.ID, record *state.JobRecord) (p *forecast.Past, _ error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	err := m.Store.View(ctx, func(r store.Reader) error {
		if record == nil {
			found, err := r.Job(id)
			if err != nil {
				return err
			}
			record = &found.JobRecord
			record.Spec, err = r.Spec(id)
			if err != nil {
				return err
			}
		}
		p = forecast.NewPast(record)
		return noteAttempts(r, id, p)
	})
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrRemoved) || errors.Is(err, store.ErrDamaged) {
		return nil, nil
	}
	return p, err
}

// noteAttempts gives p a job's first attempts, which have had the most time to end, and its last, which may be of
// a later stage.
func noteAttempts(r store.Reader, id job.ID, p *forecast.Past) error {
	for _, newestFirst := range []bool{false, true} {
		attempts, err := r.Attempts(store.AttemptFilter{Job: id, Limit: forecast.MaxRuns, NewestFirst: newestFirst})
		for i := range attempts {
			p.Note(&attempts[i])
		}
		if err != nil || len(attempts) < forecast.MaxRuns {
			return err
		}
	}
	return nil
}
