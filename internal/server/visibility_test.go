package server

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/server/gate"
)

type lockedLog struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *lockedLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *lockedLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func TestNoWayOutShowsAnotherUserWhatWasTyped(t *testing.T) {
	log := new(lockedLog)
	f := newFixture(t, func(o *Options) {
		o.Settings.Listen, o.Log = "127.0.0.1:0", slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	})
	owner, other := f.holding(f.token(userToken, "u1")), f.holding(f.token(userToken, "u2"))
	w := f.join("n", offer(2, "l"))
	const spec = `{"environ": ["A=hunter2"], "dir": "/hunter2", "stages": [
		{"command": ["KEY=hunter2"], "cwd": "hunter2", "output": "hunter2", "env": {"hunter2": "hunter2"}, "gang": true, "matrix": [{"name": "hunter2", "values": ["hunter2", "hunter22"]}]}]}`
	failed := owner.submit(specOf(spec))
	first := w.order()
	w.send(&wire.WorkerMessage{Ports: []*wire.Port{{Attempt: first.Attempt, Port: 4000}}})
	second := w.order()
	result := exited(first.Attempt, 127)
	result.Note = `cannot run "KEY=hunter2": /hunter2/bin: permission denied`
	w.report(result, stopped(second.Attempt))
	owner.submit(specOf(spec))
	owner.submit(specOf(spec)) // which waits
	if shown := fmt.Sprint(owner.job(failed), owner.attempts(failed)); strings.Count(shown, "KEY=hunter2") != 4 {
		t.Errorf("the owner lacks the notes of the job, its stage and its attempts: %s", shown)
	}

	shown := map[string]string{"the log": log.String()}
	ask := func(method, path, body string) {
		request := expect.Value(http.NewRequestWithContext(f.ctx, method, baseURL+path, strings.NewReader(body)))
		request.Header.Set("Content-Type", "application/json")
		response, err := other.http.Do(request)
		expect.OK(t, err)
		defer response.Body.Close()
		shown[path+body] = string(expect.Value(io.ReadAll(response.Body)))
	}
	ask(http.MethodGet, gate.MetricsPath, "")
	for id := range int64(3) {
		for procedure := range procedures() {
			if !strings.Contains(procedure, wire.WorkerServiceName) {
				ask(http.MethodPost, procedure, fmt.Sprintf(`{"job": %d, "includeEnded": true}`, id+1))
			}
		}
		shown[fmt.Sprint("a watch of job ", id+1)] = other.watch(&allotv1.WatchJobRequest{Job: id + 1}).toEnd().job.String()
	}
	scenario := expect.Value(allotv1.NewUsageServiceClient(other.http, baseURL).GetScenario(f.ctx, &allotv1.GetScenarioRequest{}))
	for scenario.Receive() {
		shown["the scenario"] += scenario.Msg().String()
	}
	expect.OK(t, scenario.Err())

	naming := 0
	for way, text := range shown {
		if strings.Contains(text, "hunter2") {
			t.Errorf("%s shows it: %s", way, text)
		}
		if strings.Contains(text, "u1") {
			naming++
		}
	}
	if naming < 15 {
		t.Errorf("only %d of the replies were about u1's jobs", naming)
	}
}
