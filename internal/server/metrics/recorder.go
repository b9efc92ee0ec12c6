package metrics

import (
	"context"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// Recorder counts and logs the events of one term. The core's records are states, so
// it keeps enough of the last ones to tell what has changed. It belongs to the loop.
type Recorder struct {
	metrics *Metrics
	log     *slog.Logger

	lastJob     job.ID
	lastAttempt job.AttemptID
	jobs        map[job.ID]liveJob
	nodes       map[string]nodeTrouble
	queues      map[string]*queueSeries
}

type liveJob struct {
	queue            *queueSeries
	queued           time.Time
	started, running bool
}

type nodeTrouble struct{ down, aside bool }

// queueSeries holds a queue's series, so that they need not be looked up by label for each attempt.
type queueSeries struct {
	path                string
	jobWaits, taskWaits prometheus.Observer
	submitted           prometheus.Counter
	started, evicted    prometheus.Counter
	jobsEnded           map[job.State]prometheus.Counter
	attemptsEnded       map[job.Outcome]prometheus.Counter
}

// BeginTerm returns the recorder of a term that goes on from what is stored.
func (m *Metrics) BeginTerm(stored state.Stored, log *slog.Logger) *Recorder {
	m.terms.Inc()
	r := &Recorder{
		metrics: m, log: log, lastJob: stored.LastJob, lastAttempt: stored.LastAttempt,
		jobs: map[job.ID]liveJob{}, nodes: map[string]nodeTrouble{}, queues: map[string]*queueSeries{},
	}
	for i := range stored.Jobs {
		r.remember(&stored.Jobs[i].JobRecord)
	}
	for i := range stored.Nodes {
		r.nodes[stored.Nodes[i].Name] = troubleOf(&stored.Nodes[i])
	}
	return r
}

// Record takes a batch that has been stored, with the times that it took.
func (r *Recorder) Record(ready *state.Ready, deciding, committing time.Duration) {
	r.metrics.decisions.Observe(deciding.Seconds())
	if !ready.HasRecords() {
		return
	}
	r.metrics.commits.Observe(committing.Seconds())
	for i := range ready.Nodes {
		r.noteNode(&ready.Nodes[i])
	}
	lastJob := r.lastJob
	for i := range ready.Jobs {
		r.noteJob(&ready.Jobs[i], ready.Jobs[i].ID > lastJob)
	}
	r.noteAttempts(ready.Attempts)
	for i := range ready.Jobs {
		if j := &ready.Jobs[i]; j.State.Ended() {
			r.jobs[j.ID].queue.jobsEnded[j.State].Inc()
			delete(r.jobs, j.ID)
			r.log.Info("job ended", "job", j.ID, "state", j.State, "exit_code", j.ExitCode, reasonUnless(j.State == job.Failed, j.Note))
		}
	}
}

func (r *Recorder) noteJob(j *state.JobRecord, submitted bool) {
	was := r.jobs[j.ID]
	live := r.remember(j)
	if submitted {
		r.lastJob = max(r.lastJob, j.ID)
		live.queue.submitted.Inc()
		r.log.Info("job submitted", "job", j.ID, "name", j.Spec.Name, "user", j.Owner.Name, "queue", j.Queue)
	}
	if live.started && !was.started {
		live.queue.jobWaits.Observe(j.Started.Sub(j.Queued()).Seconds())
	}
}

func (r *Recorder) remember(j *state.JobRecord) liveJob {
	live := liveJob{queue: r.seriesOf(j.Queue), queued: j.Queued(), started: !j.Started.IsZero(), running: j.State == job.Running}
	r.jobs[j.ID] = live
	return live
}

// setback is a run of one job's attempts that were evicted or lost alike in one batch. It makes one
// line of the log.
type setback struct {
	first *state.AttemptRecord
	count int
}

func (r *Recorder) noteAttempts(attempts []state.AttemptRecord) {
	verbose := r.log.Enabled(context.Background(), slog.LevelDebug)
	lastAttempt := r.lastAttempt
	var setbacks []setback
	for i := range attempts {
		a := &attempts[i]
		j, known := r.jobs[a.Job]
		if !known {
			continue
		}
		if a.ID > lastAttempt {
			r.lastAttempt = max(r.lastAttempt, a.ID)
			j.queue.started.Inc()
			if a.Number == 1 {
				j.queue.taskWaits.Observe(a.Started.Sub(j.queued).Seconds())
			}
			if verbose {
				r.log.Debug("attempt started", "attempt", a.ID, "job", a.Job, "task", a.Index, "node", a.Node)
			}
		}
		if a.Outcome == job.OutcomeRunning {
			continue
		}
		j.queue.attemptsEnded[a.Outcome].Inc()
		if verbose {
			r.log.Debug("attempt ended", "attempt", a.ID, "job", a.Job, "task", a.Index, "node", a.Node, "outcome", a.Outcome,
				reasonUnless(a.Outcome != job.OutcomeEvicted && a.Outcome != job.OutcomeLost, a.Note))
		}
		if a.Outcome == job.OutcomeEvicted {
			j.queue.evicted.Inc()
		} else if a.Outcome != job.OutcomeLost {
			continue
		}
		if n := len(setbacks) - 1; n >= 0 && alike(setbacks[n].first, a) {
			setbacks[n].count++
		} else {
			setbacks = append(setbacks, setback{a, 1})
		}
	}
	for _, s := range setbacks {
		level, message := slog.LevelInfo, "attempts evicted"
		if s.first.Outcome == job.OutcomeLost {
			level, message = slog.LevelWarn, "attempts lost"
		}
		r.log.Log(context.Background(), level, message, "job", s.first.Job, "node", s.first.Node, "count", s.count, reason(s.first.Note))
	}
}

func alike(a, b *state.AttemptRecord) bool {
	return a.Job == b.Job && a.Node == b.Node && a.Outcome == b.Outcome && a.Note == b.Note
}

func troubleOf(n *state.NodeRecord) nodeTrouble { return nodeTrouble{n.Down, !n.AsideUntil.IsZero()} }

func (r *Recorder) noteNode(n *state.NodeRecord) {
	if n.Deleted {
		delete(r.nodes, n.Name)
		return
	}
	was, is := r.nodes[n.Name], troubleOf(n)
	r.nodes[n.Name] = is
	if is.down && !was.down {
		r.log.Info("node down", "node", n.Name)
	}
	if is.aside && !was.aside {
		r.log.Warn("node set aside", "node", n.Name, reason(n.Note))
	}
}

// reason returns a note as an attribute of a log line, or nothing if the note is empty.
func reason(note string) slog.Attr {
	if note == "" {
		return slog.Attr{}
	}
	return slog.String("reason", job.Unquoted(note))
}

// reasonUnless is reason for a note that may be private. A failure's note can name its job's program
// and paths, and the log often has more readers than the job.
func reasonUnless(private bool, note string) slog.Attr {
	if private {
		return slog.Attr{}
	}
	return reason(note)
}

// seriesOf returns a queue's series. It creates them all with the queue's first job, so that the first
// eviction or failure shows as an increase.
func (r *Recorder) seriesOf(path string) *queueSeries {
	path = r.metrics.QueueLabel(path)
	if q := r.queues[path]; q != nil {
		return q
	}
	m := r.metrics
	q := &queueSeries{
		path:      path,
		jobWaits:  m.jobWaits.WithLabelValues(path),
		taskWaits: m.taskWaits.WithLabelValues(path),
		submitted: m.jobsSubmitted.WithLabelValues(path),
		started:   m.attemptsStarted.WithLabelValues(path),
		evicted:   m.evictions.WithLabelValues(path),
		jobsEnded: counters(m.jobsEnded, path, job.Succeeded, job.Failed, job.Cancelled),
		attemptsEnded: counters(m.attemptsEnded, path,
			job.OutcomeSucceeded, job.OutcomeFailed, job.OutcomeCancelled, job.OutcomeEvicted, job.OutcomeRequeued, job.OutcomeLost),
	}
	r.queues[path] = q
	return q
}

func counters[K ~string](vec *prometheus.CounterVec, queue string, keys ...K) map[K]prometheus.Counter {
	byKey := make(map[K]prometheus.Counter, len(keys))
	for _, key := range keys {
		byKey[key] = vec.WithLabelValues(queue, string(key))
	}
	return byKey
}

// Jobs counts one queue's jobs that have not ended.
type Jobs struct {
	Waiting, Running int
	Oldest           time.Time // the earliest submission of those that have yet to start
}

// Jobs counts the jobs that have not ended, for each queue that has had one in this term.
func (r *Recorder) Jobs() map[string]Jobs {
	byQueue := make(map[string]Jobs, len(r.queues))
	for path := range r.queues {
		byQueue[path] = Jobs{}
	}
	for _, j := range r.jobs {
		jobs := byQueue[j.queue.path]
		if j.running {
			jobs.Running++
		} else {
			jobs.Waiting++
		}
		if !j.started && (jobs.Oldest.IsZero() || j.queued.Before(jobs.Oldest)) {
			jobs.Oldest = j.queued
		}
		byQueue[j.queue.path] = jobs
	}
	return byQueue
}
