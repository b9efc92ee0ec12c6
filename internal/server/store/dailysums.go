package store

import (
	"cmp"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

// Accounts outlive jobs: the transaction that deletes an attempt's row adds it to its days' sums. So each
// attempt is either a row or part of a sum, and a job that is kept costs the loop nothing.

// Day is the length of a day of UTC.
const Day = 24 * time.Hour

// Hours is what some attempts were given. BusyGPU and IdleGPU are the parts of GPU that were measured.
type Hours struct{ GPU, BusyGPU, IdleGPU, CPU float64 }

// Add adds a fraction of other to h.
func (h *Hours) Add(other Hours, fraction float64) {
	h.GPU += other.GPU * fraction
	h.BusyGPU += other.BusyGPU * fraction
	h.IdleGPU += other.IdleGPU * fraction
	h.CPU += other.CPU * fraction
}

// HoursOf returns what an attempt that has an end was given in a part of its run. Its busy and idle times are
// spread evenly over the run.
func HoursOf(a *state.AttemptRecord, cpus resource.Amount, part time.Duration) Hours {
	if part <= 0 {
		return Hours{}
	}
	var gpus resource.Amount
	for _, grant := range a.Devices {
		if grant.Name == resource.GPU {
			gpus += grant.Amount
		}
	}
	held := gpus.Float() * part.Hours()
	whole := float64(max(a.Ended.Sub(a.Started), a.Use.GPUBusy+a.Use.GPUIdle))
	return Hours{held, held * float64(a.Use.GPUBusy) / whole, held * float64(a.Use.GPUIdle) / whole, cpus.Float() * part.Hours()}
}

// ByDay cuts a time at each midnight of UTC, and yields each part's start and end. It yields at least one.
func ByDay(from, until time.Time) iter.Seq2[time.Time, time.Time] {
	return func(yield func(from, until time.Time) bool) {
		start := from
		for midnight := start.Truncate(Day).Add(Day); midnight.Before(until); start, midnight = midnight, midnight.Add(Day) {
			if !yield(start, midnight) {
				return
			}
		}
		yield(start, start.Add(max(until.Sub(start), 0)))
	}
}

// DailySum is what some removed jobs of one user in one queue were given on one day.
type DailySum struct {
	User, Queue    string
	From, Until    time.Time // the part of the day in which they ran
	Jobs, Attempts int       // those that began on this day
	Hours
}

type sumKey struct {
	day         int64
	user, queue string
}

type dailySums map[sumKey]*DailySum

// expiredJob is what is known of a job between Expire and the end of its Purge.
type expiredJob struct {
	id           job.ID
	owner, queue string // empty if it expired before there were sums
	firstAttempt job.AttemptID
}

func (r Reader) expiredJobs(clauses string, args ...any) ([]expiredJob, error) {
	fields := func(j *expiredJob) []any { return []any{&j.id, &j.owner, &j.queue, &j.firstAttempt} }
	return collect(r.conn, fields, "SELECT job, owner, queue, first_attempt FROM expired_jobs ORDER BY job "+clauses, args...)
}

// adder returns the function that adds one of j's attempts to the sums. A damaged spec costs only the
// CPU-hours, since it must not keep a job from being removed.
func (sums dailySums) adder(r Reader, j expiredJob) (func(attempt), error) {
	if j.firstAttempt == 0 {
		return func(attempt) {}, nil
	}
	spec, err := r.Spec(j.id)
	if err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrNotFound) {
		return nil, err
	}
	return func(a attempt) {
		if a.Started.IsZero() {
			return
		}
		var cpus resource.Amount
		if spec != nil {
			cpus = spec.Stages[a.Stage].RoleOf(a.Ordinal).Resources.CPUs
		}
		for from, until := range ByDay(a.Started, a.Ended) {
			key := sumKey{from.Truncate(Day).UnixNano(), j.owner, j.queue}
			sum := cmp.Or(sums[key], &DailySum{User: j.owner, Queue: j.queue, From: from, Until: until})
			sums[key] = sum
			sum.From, sum.Until = slices.MinFunc([]time.Time{sum.From, from}, time.Time.Compare), slices.MaxFunc([]time.Time{sum.Until, until}, time.Time.Compare)
			sum.Add(HoursOf(&a, cpus, until.Sub(from)), 1)
			if from.Equal(a.Started) {
				sum.Attempts++
				if a.ID == j.firstAttempt {
					sum.Jobs++
				}
			}
		}
	}, nil
}

func (s *DailySum) fields() []any {
	return []any{&s.User, &s.Queue, instant{&s.From}, instant{&s.Until}, &s.Jobs, &s.Attempts, &s.GPU, &s.BusyGPU, &s.IdleGPU, &s.CPU}
}

const dailySumColumns = "owner, queue, begins, ends, jobs, attempts, gpu_hours, busy_gpu_hours, idle_gpu_hours, cpu_hours"

// save adds the sums to those that are stored.
func (sums dailySums) save(b *batch) {
	const add = "INSERT INTO daily_sums AS old_sum (" + dailySumColumns + `, day) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)
		ON CONFLICT (day, owner, queue) DO UPDATE SET
		begins = CASE WHEN excluded.begins < old_sum.begins THEN excluded.begins ELSE old_sum.begins END,
		ends = CASE WHEN excluded.ends > old_sum.ends THEN excluded.ends ELSE old_sum.ends END,
		jobs = old_sum.jobs + excluded.jobs, attempts = old_sum.attempts + excluded.attempts,
		gpu_hours = old_sum.gpu_hours + excluded.gpu_hours, busy_gpu_hours = old_sum.busy_gpu_hours + excluded.busy_gpu_hours,
		idle_gpu_hours = old_sum.idle_gpu_hours + excluded.idle_gpu_hours, cpu_hours = old_sum.cpu_hours + excluded.cpu_hours`
	for key, sum := range sums {
		b.add(add, append(sum.fields(), key.day)...)
	}
}

// EachDailySum calls use with the sums of all expired jobs, at least for the days from since to until. Those
// that have yet to be purged are summed on the spot, so one day of a user's in a queue may come in two parts.
func (r Reader) EachDailySum(since, until time.Time, use func(DailySum)) error {
	expired, err := r.expiredJobs("")
	if err != nil {
		return err
	}
	unpurged := dailySums{}
	for _, j := range expired {
		add, err := unpurged.adder(r, j)
		if err != nil {
			return err
		}
		if err := attempts.each(r.conn, add, "WHERE job = $1 ORDER BY id", j.id); err != nil {
			return err
		}
	}
	for _, sum := range unpurged {
		use(*sum)
	}
	return scanEach(r.conn, (*DailySum).fields, use, "SELECT "+dailySumColumns+" FROM daily_sums WHERE day >= $1 AND day < $2",
		since.Truncate(Day).UnixNano(), until.UnixNano())
}

// HoldExpiry keeps Expiring waiting until release is called. A report that reads the jobs and the daily sums
// in many views holds it, so that no job passes from the one to the other meanwhile.
func (s *Store) HoldExpiry() (release func()) {
	s.expiring.RLock()
	return s.expiring.RUnlock
}

// Expiring runs expire, which has jobs expired, at a time when no report is being made.
func (s *Store) Expiring(expire func() error) error {
	s.expiring.Lock()
	defer s.expiring.Unlock()
	return expire()
}
