package metrics

import (
	"bytes"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/pool"
)

var epoch = time.Unix(1_000_000, 0)

func scrape(m *Metrics, c *Cluster) string {
	w := httptest.NewRecorder()
	m.Serve(w, httptest.NewRequest(http.MethodGet, "/metrics", nil), c)
	return w.Body.String()
}

func wantLines(t *testing.T, text string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !strings.Contains(text, line+"\n") {
			t.Errorf("no line %s", line)
		}
	}
}

func jobIn(in job.State, started time.Time) []state.JobRecord {
	return []state.JobRecord{{ID: 1, Spec: &job.Spec{}, Queue: "root.a", State: in, Submitted: epoch, Started: started}}
}

func attempt(id job.AttemptID, number int, outcome job.Outcome, after time.Duration) state.AttemptRecord {
	return state.AttemptRecord{ID: id, Job: 1, Number: number, Outcome: outcome, Started: epoch.Add(after), Placement: state.Placement{Node: "n"}}
}

func TestEachEventCountsOnce(t *testing.T) {
	var log bytes.Buffer
	m := New()
	r := m.BeginTerm(state.Stored{}, slog.New(slog.NewTextHandler(&log, nil)))
	type attempts = []state.AttemptRecord
	began := epoch.Add(time.Minute)
	retried := jobIn(job.Running, epoch.Add(time.Hour))
	retried[0].Retried = epoch.Add(time.Hour - 5*time.Second)
	down := []state.NodeRecord{{NodeSpec: state.NodeSpec{Name: "n"}, Down: true}}
	for _, ready := range []state.Ready{
		{Jobs: jobIn(job.Waiting, time.Time{})},
		{},
		{Jobs: jobIn(job.Running, began), Attempts: attempts{attempt(1, 1, job.OutcomeRunning, time.Minute), attempt(2, 1, job.OutcomeRunning, time.Minute)}},
		{Attempts: attempts{attempt(1, 1, job.OutcomeRunning, time.Minute)}}, // told to stop
		{Jobs: jobIn(job.Waiting, began), Attempts: attempts{attempt(1, 1, job.OutcomeEvicted, time.Minute), attempt(2, 1, job.OutcomeEvicted, time.Minute)}},
		{Nodes: down, Attempts: attempts{attempt(3, 2, job.OutcomeLost, time.Hour)}},
		{Nodes: down, Jobs: jobIn(job.Cancelled, began)},
		{Jobs: retried, Attempts: attempts{attempt(4, 3, job.OutcomeRunning, time.Hour)}},
	} {
		r.Record(&ready, time.Second, 2*time.Second)
	}
	wantLines(t, scrape(m, &Cluster{Jobs: r.Jobs()}),
		`allot_decision_duration_seconds_sum 8`,
		`allot_commit_duration_seconds_sum 14`,
		`allot_jobs_submitted_total{queue="root.a"} 1`,
		`allot_jobs_ended_total{queue="root.a",state="cancelled"} 1`,
		`allot_jobs{queue="root.a",state="running"} 1`,
		`allot_job_wait_seconds_sum{queue="root.a"} 65`,
		`allot_task_wait_seconds_sum{queue="root.a"} 120`,
		`allot_longest_wait_seconds{queue="root.a"} 0`,
		`allot_attempts_started_total{queue="root.a"} 4`,
		`allot_attempts_ended_total{outcome="lost",queue="root.a"} 1`,
		`allot_evictions_total{queue="root.a"} 2`,
	)
	wantLines(t, log.String(), `level=INFO msg="attempts evicted" job=1 node=n count=2`, `level=WARN msg="attempts lost" job=1 node=n count=1`)
	if lines := strings.Count(log.String(), "\n"); lines != 5 {
		t.Errorf("%d lines, want one each for the submission, the evictions, the node, the loss and the end:\n%s", lines, &log)
	}
}

func someCluster() *Cluster {
	gpu := resource.Device{Name: resource.GPU, Model: "A100"}
	node := func(shown state.NodeState, devices ...state.DeviceStatus) state.NodeStatus {
		return state.NodeStatus{NodeSpec: state.NodeSpec{Capacity: resource.Capacity{Devices: []resource.Device{gpu}}}, State: shown, Devices: devices}
	}
	idle := state.DeviceStatus{Device: gpu, State: state.DeviceReady, Free: resource.One}
	return &Cluster{
		Nodes: []state.NodeStatus{
			node(state.NodeReady,
				state.DeviceStatus{Device: gpu, State: state.DeviceReady, Free: resource.One / 4, Foreign: resource.One / 4, Shares: []state.Share{{Amount: resource.One / 2}}, HeldFor: []job.ID{1, 2}},
				state.DeviceStatus{Device: gpu, State: state.DeviceFaulty, Free: resource.One}),
			node(state.NodeDrained, idle),
			node(state.NodeDown, idle),
		},
		Queues: []state.QueueStatus{
			{Path: "root", Used: resource.Vector{resource.Memory: 2, resource.GPU: resource.One / 2}, Waiting: resource.Vector{"invented": resource.One}},
			{Path: "root", Partition: "invented", WaitingTasks: 1},
		},
		Bookings: []state.BookingStatus{{BookingRecord: state.BookingRecord{Closed: true}, Booked: 4, InUse: 1.5}, {Booked: 8, Missing: 2}},
		Jobs:     map[string]Jobs{"root.a": {Waiting: 1, Oldest: epoch}},
		Pools:    []Pool{{Pool: state.Pool{Name: "p", MaxWorkers: 3}, State: pool.Failing, Workers: []pool.WorkerReport{{State: pool.WorkerBusy}}}},
	}
}

func TestGauges(t *testing.T) {
	text := scrape(New(), someCluster())
	wantLines(t, text,
		`allot_nodes{partition="",state="down"} 1`,
		`allot_nodes{partition="",state="away"} 0`,
		`allot_devices{model="A100",partition="",resource="gpu",state="ready"} 2`,
		`allot_devices{model="A100",partition="",resource="gpu",state="faulty"} 1`,
		`allot_allocated_devices{model="A100",partition="",resource="gpu"} 0.5`,
		`allot_foreign_devices{model="A100",partition="",resource="gpu"} 0.25`,
		`allot_free_devices{model="A100",partition="",resource="gpu"} 0.25`,
		`allot_held_devices{model="A100",partition="",resource="gpu"} 1`,
		`allot_queue_used_memory_bytes{leaf="false",partition="",queue="root"} 2.097152e+06`,
		`allot_queue_used_devices{leaf="false",partition="",queue="root",resource="gpu"} 0.5`,
		`allot_booked_gpus{partition=""} 4`,
		`allot_booked_gpus_in_use{partition=""} 1.5`,
		`allot_booked_gpus_missing{partition=""} 2`,
		`allot_pool_state{pool="p",state="failing"} 1`,
		`allot_pool_workers{pool="p",state="busy"} 1`,
	)
	if strings.Contains(text, "invented") {
		t.Error("what only a job has named is a label")
	}
}

func TestEveryMetricIsWellNamedAndDocumented(t *testing.T) {
	m := New()
	m.BeginTerm(state.Stored{Jobs: []state.StoredJob{{JobRecord: jobIn(job.Waiting, epoch)[0]}}}, slog.New(slog.DiscardHandler))
	text := scrape(m, someCluster())
	if problems, err := promlint.New(strings.NewReader(text)).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("%v %v", problems, err)
	}
	page, err := os.ReadFile("../../../docs/reference/monitoring.md")
	if err != nil {
		t.Fatal(err)
	}
	text = regexp.MustCompile(`queue_(guarantee|limit|used|borrowed|waiting)_`).ReplaceAllString(text, "queue_PART_")
	for _, served := range regexp.MustCompile(`# TYPE (allot_\w+)`).FindAllStringSubmatch(text, -1) {
		if !bytes.Contains(page, []byte("`"+served[1]+"`")) {
			t.Errorf("%s is not documented", served[1])
		}
	}
	for _, documented := range regexp.MustCompile("`(allot_\\w+)`").FindAllSubmatch(page, -1) {
		if !strings.Contains(text, "# TYPE "+string(documented[1])+" ") {
			t.Errorf("%s is not served", documented[1])
		}
	}
}

// BenchmarkRecord is what the loop pays for one attempt's start and another's end.
func BenchmarkRecord(b *testing.B) {
	r := New().BeginTerm(state.Stored{LastJob: 1, Jobs: []state.StoredJob{{JobRecord: jobIn(job.Running, epoch)[0]}}}, slog.New(slog.DiscardHandler))
	ready := state.Ready{Attempts: []state.AttemptRecord{attempt(0, 1, job.OutcomeSucceeded, 0), attempt(1, 1, job.OutcomeRunning, 0)}}
	b.ReportAllocs()
	for b.Loop() {
		r.Record(&ready, time.Millisecond, time.Millisecond)
		ready.Attempts[0].ID++
		ready.Attempts[1].ID++
	}
}
