package server

import (
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
)

func TestEndedJobsOfWhoeverHoldsMostAreRemoved(t *testing.T) {
	f := newSecureFixture(t, "history_budget: 1Mi\nretention: forever\n")
	large := specOf(`{"stages": [{"command": ["x"], "lines": ["a"]}]}`)
	large.Stages[0].Lines = slices.Repeat([]string{strings.Repeat("x", 1000)}, 400)
	submit := func(user string, spec *allotv1.JobSpec) int64 {
		return expect.Value(f.holding(f.token(userToken, user)).SubmitJob(f.ctx, &allotv1.SubmitJobRequest{Spec: spec})).Job
	}
	cancel := func(id int64) int64 {
		expect.Value(f.CancelJob(f.ctx, &allotv1.CancelJobRequest{Job: id}))
		return id
	}
	get := func(id int64) error { return expect.ErrorOf(f.GetJob(f.ctx, &allotv1.GetJobRequest{Job: id})) }
	usage := func() *allotv1.GetUsageResponse {
		return expect.Value(allotv1.NewUsageServiceClient(f.http, baseURL).GetUsage(f.ctx, &allotv1.GetUsageRequest{}))
	}

	others := cancel(submit("u2", tasks(1)))
	w, ran := f.join("n", offer(1, "l")), submit("u1", tasks(1))
	w.report(exited(w.order().Attempt, 0))
	expect.Value(allotv1.NewNodeServiceClient(f.http, baseURL).DrainNode(f.ctx, &allotv1.DrainNodeRequest{Name: "n"}))
	waiting := submit("u1", large)
	var flood []int64
	for range 5 {
		flood = append(flood, cancel(submit("u1", large)))
	}
	f.eventually("the flood's removal", func() bool { return get(flood[2]) != nil })
	refused(t, get(flood[0]), connect.CodeNotFound, "history_budget")
	for _, id := range []int64{others, ran, waiting, flood[4]} {
		expect.OK(t, get(id))
	}
	if report := usage(); report.Total.Attempts != 1 || report.Retention != nil {
		t.Errorf("the usage is %v, want one attempt and no warning", report)
	}

	f.options.Settings.HistoryBudget = 1 << 10
	f.restart()
	f.eventually("the removal of a job that ran", func() bool { return get(ran) != nil })
	if usage().Retention == nil {
		t.Error("the usage does not warn that it lacks a job")
	}
}
