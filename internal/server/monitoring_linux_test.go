package server

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/server/gate"
)

func (f *fixture) get(client *http.Client, path string) (status int, body string) {
	response, err := client.Do(expect.Value(http.NewRequestWithContext(f.ctx, http.MethodGet, baseURL+path, nil)))
	if err != nil {
		f.t.Errorf("GET %s: %v", path, err) // not fatal, since one test asks from the loop
		return 0, ""
	}
	defer response.Body.Close()
	return response.StatusCode, string(expect.Value(io.ReadAll(response.Body)))
}

func (f *fixture) wantMetrics(lines ...string) {
	f.t.Helper()
	_, body := f.get(f.http, gate.MetricsPath)
	for _, line := range lines {
		if !strings.Contains(body, "\n"+line+"\n") {
			name, _, _ := strings.Cut(strings.Replace(line, "{", " ", 1), " ")
			f.t.Errorf("no line %s among %q", line, regexp.MustCompile(`(?m)^`+name+`.*`).FindAllString(body, -1))
		}
	}
}

func TestWhoMayReadMetrics(t *testing.T) {
	f := newSecureFixture(t, rulesFile)
	for name, client := range f.callers() {
		want := http.StatusOK
		if slices.Contains(unknown, name) {
			want = http.StatusUnauthorized
		} else if name == "worker token" {
			want = http.StatusForbidden
		}
		if status, body := f.get(client, gate.MetricsPath); status != want || strings.Contains(body, "allot_queue_tasks") != (want == http.StatusOK) {
			t.Errorf("%s got %d, want %d: %.200s", name, status, want, body)
		}
		if status, body := f.get(client, healthPath); status != http.StatusOK || body != "leading\n" {
			t.Errorf("%s got the health %d %q", name, status, body)
		}
	}
}

func TestMetricsFollowAJobAcrossARestart(t *testing.T) {
	f := newFixture(t)
	f.submit(tasks(3))
	f.wantMetrics(`allot_jobs{queue="root.default",state="waiting"} 1`, `allot_job_wait_seconds_count{queue="root.default"} 0`, `allot_commit_duration_seconds_count 1`)
	w := f.join("n", offer(2, "incarnation"))
	first, second := w.order(), w.order()
	f.wantMetrics(
		`allot_server_state{state="leading"} 1`,
		`allot_nodes{partition="",state="ready"} 1`,
		`allot_queue_used_cpus{leaf="true",partition="",queue="root.default"} 2`,
		`allot_queue_waiting_cpus{leaf="false",partition="",queue="root"} 1`,
		`allot_jobs_submitted_total{queue="root.default"} 1`,
		`allot_job_wait_seconds_count{queue="root.default"} 1`,
		`allot_attempts_started_total{queue="root.default"} 2`,
	)

	f.restart()
	w = f.join("n", offer(2, "incarnation", first.Attempt, second.Attempt))
	w.report(exited(first.Attempt, 0), exited(second.Attempt, 3))
	third := w.order()
	for third.Attempt <= second.Attempt { // orders may be repeated
		third = w.order()
	}
	w.report(exited(third.Attempt, 0))
	f.wantMetrics(
		`allot_jobs_submitted_total{queue="root.default"} 0`,
		`allot_job_wait_seconds_count{queue="root.default"} 0`,
		`allot_attempts_started_total{queue="root.default"} 1`,
		`allot_attempts_ended_total{outcome="succeeded",queue="root.default"} 2`,
		`allot_jobs_ended_total{queue="root.default",state="failed"} 1`,
		`allot_jobs{queue="root.default",state="running"} 0`,
	)
}

func TestCreatedQueuesShareTheirSeries(t *testing.T) {
	f := newSecureFixture(t, "queues: [{name: apps, template: {capacity: 1w}}]")
	for _, queue := range []string{"apps.a", "apps.b"} {
		spec := tasks(2)
		spec.Queue = queue
		f.submit(spec)
	}
	f.wantMetrics(
		`allot_jobs_submitted_total{queue="root.apps.*"} 2`,
		`allot_jobs{queue="root.apps.*",state="waiting"} 2`,
		`allot_queue_tasks{leaf="true",partition="",queue="root.apps.*",state="waiting"} 4`,
	)
}

func TestHealthWithALostDatabase(t *testing.T) {
	f := newSecureFixture(t, "")
	stranger := tlsClient(f.tlsHost(), f.token(userToken, "u1").Pin, "")
	database := f.options.Home.Database()
	expect.OK(t, os.Rename(database, database+".away"))
	if _, err := f.SubmitJob(f.ctx, &allotv1.SubmitJobRequest{Spec: tasks(1)}); err == nil {
		t.Fatal("a job was accepted")
	}
	f.eventually("it is failing", func() bool {
		status, body := f.get(stranger, healthPath)
		return status == http.StatusServiceUnavailable && body == "failing\n"
	})
	_, body := f.get(stranger, gate.MetricsPath)
	if !strings.Contains(body, `allot_server_state{state="failing"} 1`) || strings.Count(body, "# TYPE") != 1 {
		t.Errorf("a stranger read:\n%s", body)
	}
	expect.OK(t, os.Rename(database+".away", database))
	f.eventually("it is well again", func() bool {
		status, _ := f.get(stranger, healthPath)
		return status == http.StatusOK
	})
	f.wantMetrics("allot_terms_total 2")
}

func TestHealthWithAStuckLoop(t *testing.T) {
	f := newFixture(t)
	expect.OK(t, f.server.loop.change(f.ctx, func(l *loop) error {
		l.stepBegan.Store(new(l.stepBegan.Load().Add(-stallTime - time.Second)))
		if status, body := f.get(f.http, healthPath); status != http.StatusServiceUnavailable || body != "stalled\n" {
			t.Errorf("got %d %q", status, body)
		}
		f.wantMetrics(`allot_server_state{state="stalled"} 1`)
		return nil
	}))
	f.eventually("it is well again", func() bool {
		_, body := f.get(f.http, healthPath)
		return body == "leading\n"
	})
}
