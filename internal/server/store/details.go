package store

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// RecentFilter selects the jobs that have not ended, and some that have.
type RecentFilter struct {
	EndedSince  time.Time // zero for no ended job
	Owner, Name string    // empty for any
	After       job.ID    // only higher ids
	Limit       int
}

// RecentJobs returns jobs with their stages, the oldest first.
func (r Reader) RecentJobs(filter RecentFilter) ([]Job, error) {
	var where conditions
	where.add("id > $%d", filter.After)
	if filter.EndedSince.IsZero() {
		where.terms = append(where.terms, isLive)
	} else {
		// As a union, each half has its index.
		where.add("id IN (SELECT id FROM jobs WHERE "+isLive+" UNION SELECT id FROM jobs WHERE ended >= $%d)", instant{&filter.EndedSince})
	}
	if filter.Owner != "" {
		where.add("owner || '' = $%d", filter.Owner) // see Jobs
	}
	if filter.Name != "" {
		where.add("name = $%d", filter.Name)
	}
	clauses, args := where.page("id", filter.Limit)
	return r.jobsWithStages(clauses, args...)
}

// JobsAtOrBelow returns, for each number, the job with the highest id that is not above it. They come
// by id, each once.
func (r Reader) JobsAtOrBelow(numbers []job.ID) (found []Job, _ error) {
	for _, number := range slices.Backward(slices.Sorted(slices.Values(numbers))) {
		if len(found) > 0 && found[len(found)-1].ID <= number {
			continue
		}
		j, err := first(r.jobsWithStages("WHERE id <= $1 ORDER BY id DESC LIMIT 1", number))
		if errors.Is(err, ErrNotFound) {
			break
		} else if err != nil {
			return nil, err
		}
		found = append(found, j)
	}
	slices.SortFunc(found, func(a, b Job) int { return cmp.Compare(a.ID, b.ID) })
	return found, nil
}

// EachTask calls use with each of a job's task records, by stage and ordinal.
func (r Reader) EachTask(of job.ID, use func(state.TaskRecord)) error {
	return tasks.each(r.conn, use, "WHERE job = $1 ORDER BY stage, ordinal", of)
}
