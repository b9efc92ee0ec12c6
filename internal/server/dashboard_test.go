package server

import (
	"strings"
	"testing"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/wire"
)

func (f *fixture) dashboard() allotv1.DashboardServiceClient {
	return allotv1.NewDashboardServiceClient(f.http, baseURL)
}

func TestOverview(t *testing.T) {
	f := newFixture(t)
	for name, conditions := range map[string][]*wire.Condition{
		"n10": {{Name: "gpu", Address: "0", Fault: "lost"}, {Name: "gpu", Address: "1", Foreign: int64(resource.One / 4)}},
		"n9":  nil,
		"n2":  nil,
	} {
		join := offer(4, name)
		join.Conditions, join.Devices = conditions, []*wire.Device{{Name: "gpu", Address: "0", Model: "M-" + name}, {Name: "gpu", Address: "1"}}
		f.join(name, join)
	}
	id := f.submit(specOf(`{"name": "fit", "stages": [{"command": ["x"], "tasks": 2, "gpuModels": ["n9"], "resources": {"devices": {"gpu": "0.75"}}}]}`))
	overview := func(request *allotv1.GetOverviewRequest, found int32, names string) *allotv1.GetOverviewResponse {
		t.Helper()
		response := expect.Value(f.dashboard().GetOverview(f.ctx, request))
		var got []string
		for _, node := range response.Nodes {
			got = append(got, node.Name)
		}
		expect.Equal(t, request.String(), strings.Join(got, " "), names)
		expect.Equal(t, "found", response.Found, found)
		return response
	}
	all := overview(&allotv1.GetOverviewRequest{}, 3, "n2 n9 n10")
	expect.Equal(t, "totals",

		all.Totals, &allotv1.Totals{
			Nodes: 3, ReadyNodes: 3, TroubledNodes: 1, RunningTasks: 1, WaitingTasks: 1, Cpus: 12, UsedCpus: 1,
			Gpus: 6, GpusByUser: map[string]float64{f.job(id).User: 0.75}, ForeignGpus: 0.25, WithdrawnGpus: 1, FreeGpus: 4,
		})

	expect.Equal(t, "names", all.JobNames, map[int64]string{id: "fit"})
	overview(&allotv1.GetOverviewRequest{Offset: 1, Limit: 1}, 3, "n9")
	expect.Equal(t, "the last page", overview(&allotv1.GetOverviewRequest{Offset: 4, Limit: 2}, 3, "n10").Offset, 2)
	overview(&allotv1.GetOverviewRequest{Search: "FIT 1 free"}, 1, "n9")
	overview(&allotv1.GetOverviewRequest{Troubled: true}, 1, "n10")
	overview(&allotv1.GetOverviewRequest{Search: " m-N2"}, 1, "n2")
	expect.Equal(t, "queues", overview(&allotv1.GetOverviewRequest{Queues: true}, 0, "").Queues, expect.Value(f.ListQueues(f.ctx, &allotv1.ListQueuesRequest{})).Queues)
}

func TestTailOutput(t *testing.T) {
	f := newFixture(t)
	w := f.join("n", offer(1, "incarnation"))
	id, other := f.submit(tasks(1)), f.submit(tasks(1))
	attempt := w.order().Attempt
	tail := func(offset, wantStart int64, wantText string, wantComplete bool) {
		t.Helper()
		response := expect.Value(f.dashboard().TailOutput(f.ctx, &allotv1.TailOutputRequest{Job: id, Attempt: attempt, Offset: offset}))
		var text []byte
		for _, output := range response.Output {
			text = append(text, output.Data...)
		}
		if start := response.Output[0].Offset; start != wantStart || string(text) != wantText || response.Complete != wantComplete {
			t.Errorf("from %d: %d bytes at %d, complete: %v", offset, len(text), start, response.Complete)
		}
	}
	w.print(attempt, 0, "hello")
	w.settle()
	tail(-1, 0, "hello", false)
	tail(3, 3, "lo", false)
	flood := strings.Repeat("x", 256<<10) // as much as one reply shows
	w.print(attempt, 5, flood)
	w.report(exited(attempt, 0))
	tail(3, 5, flood, true)
	refused(t, expect.ErrorOf(f.dashboard().TailOutput(f.ctx, &allotv1.TailOutputRequest{Job: other, Attempt: attempt})), connect.CodeNotFound, "no attempt")
}

func TestAttemptsFromTheNewest(t *testing.T) {
	f := newFixture(t)
	f.join("n", offer(5, "incarnation"))
	id := f.submit(tasks(5))
	all := f.attempts(id)
	page := expect.Value(f.ListAttempts(f.ctx, &allotv1.ListAttemptsRequest{Job: id, NewestFirst: true, Before: all[4].Id, Limit: 2}))
	expect.Equal(t, "page", page, &allotv1.ListAttemptsResponse{Attempts: []*allotv1.Attempt{all[3], all[2]}, More: true})
}
