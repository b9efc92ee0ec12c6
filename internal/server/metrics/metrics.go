// Package metrics is what a server tells its operator: Prometheus metrics, and a
// line of its log for each event that the core has decided.
//
// No label's values come from a job or grow with the nodes: they are queues,
// pools, states, and the partitions, resources and models that are on offer.
package metrics

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/allot/allot/internal/base/version"
)

// State is how a server stands.
type State string

// The states of a server.
const (
	Leading State = "leading"
	Standby State = "standby"
	Failing State = "failing" // it cannot use its database
	Stalled State = "stalled" // it leads, but its loop is stuck
)

// Healthy reports whether a server in this state needs nobody's attention.
func (s State) Healthy() bool { return s == Leading || s == Standby }

var (
	loopBuckets = []float64{.00001, .0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10}
	waitBuckets = []float64{.01, .1, 1, 10, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 24 * 3600, 7 * 24 * 3600}
)

// Metrics is what a server counts over all its terms.
type Metrics struct {
	// QueueLabel gives the label under which the queue at a path is counted. Several may share one, as those
	// that jobs create must. It is set before any other use.
	QueueLabel func(path string) string

	registry *prometheus.Registry

	terms              prometheus.Counter
	decisions, commits prometheus.Observer

	// By queue:
	jobWaits, taskWaits            *prometheus.HistogramVec
	jobsSubmitted, jobsEnded       *prometheus.CounterVec
	attemptsStarted, attemptsEnded *prometheus.CounterVec
	evictions                      *prometheus.CounterVec
}

// New returns the metrics of a server that has just started.
func New() *Metrics {
	registry := prometheus.NewRegistry()
	with := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	histogram := func(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
		return with.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, labels)
	}
	return &Metrics{
		QueueLabel:      func(path string) string { return path },
		registry:        registry,
		terms:           counter("allot_terms_total", "Times that this server has begun to lead.").WithLabelValues(),
		decisions:       histogram("allot_decision_duration_seconds", "Time to apply one batch of events and schedule.", loopBuckets).WithLabelValues(),
		commits:         histogram("allot_commit_duration_seconds", "Time to store one batch that has changed something.", loopBuckets).WithLabelValues(),
		jobWaits:        histogram("allot_job_wait_seconds", "Time from a job's submission to its first attempt.", waitBuckets, "queue"),
		taskWaits:       histogram("allot_task_wait_seconds", "Time from a job's submission to each task's first attempt.", waitBuckets, "queue"),
		jobsSubmitted:   counter("allot_jobs_submitted_total", "Jobs accepted.", "queue"),
		jobsEnded:       counter("allot_jobs_ended_total", "Jobs that have ended.", "queue", "state"),
		attemptsStarted: counter("allot_attempts_started_total", "Attempts given to a node.", "queue"),
		attemptsEnded:   counter("allot_attempts_ended_total", "Attempts that have ended.", "queue", "outcome"),
		evictions:       counter("allot_evictions_total", "Attempts that have ended by eviction.", "queue"),
	}
}

// Serve answers a scrape of the leader.
func (m *Metrics) Serve(w http.ResponseWriter, r *http.Request, cluster *Cluster) {
	g := newGauges()
	g.state(Leading)
	g.cluster(cluster, m.QueueLabel, time.Now())
	g.vec("allot_build_info", "Always 1, with the server's release.", "version").WithLabelValues(version.String()).Set(1)
	g.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	promhttp.HandlerFor(prometheus.Gatherers{m.registry, g}, promhttp.HandlerOpts{}).ServeHTTP(w, r)
}

// ServeState answers a scrape with a server's state and nothing else.
func ServeState(w http.ResponseWriter, r *http.Request, state State) {
	g := newGauges()
	g.state(state)
	promhttp.HandlerFor(g, promhttp.HandlerOpts{DisableCompression: true}).ServeHTTP(w, r)
}
