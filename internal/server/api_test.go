package server

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/sched"
)

func TestOneKeyMakesOneJob(t *testing.T) {
	f := newFixture(t)
	submit := func(key string) int64 {
		return expect.Value(f.SubmitJob(f.ctx, &allotv1.SubmitJobRequest{Spec: tasks(1), IdempotencyKey: key})).Job
	}
	expect.Equal(t, "ids", []int64{submit("a"), submit("a"), submit("b"), submit(""), submit("")}, []int64{1, 1, 2, 3, 4})
	expect.Value(f.CancelJob(f.ctx, &allotv1.CancelJobRequest{Job: 1}))
	f.restart()
	expect.Equal(t, "after its end and a restart", submit("a"), 1)

	var ids []job.ID
	expect.OK(t, f.server.loop.change(f.ctx, func(l *loop) error {
		for _, user := range []string{"u", "v", "u"} {
			ids = append(ids, expect.Value(l.submit(sched.Submission{Key: "a", Owner: queue.User{Name: user}, Spec: expect.Value(convert.SpecFromAPI(tasks(1)))}, charge{})))
		}
		return nil
	}))
	expect.Equal(t, "within one batch", ids, []job.ID{5, 6, 5})
}

func TestRefusedSubmissionsLeaveNothing(t *testing.T) {
	f := newFixture(t)
	f.join("n", offer(1, "l"))
	for _, c := range []struct {
		spec string
		code connect.Code
		text string
	}{
		{`{}`, connect.CodeInvalidArgument, "at least one stage"},
		{`{"stages": [{}]}`, connect.CodeInvalidArgument, "no command"},
		{`{"dir": "here", "stages": [{"command": ["x"]}]}`, connect.CodeInvalidArgument, "absolute"},
		{`{"stages": [{"command": ["x"], "tasks": 10000001}]}`, connect.CodeInvalidArgument, "10 million"},
		{`{"queue": "nowhere", "stages": [{"command": ["x"]}]}`, connect.CodeInvalidArgument, "nowhere"},
		{`{"stages": [{"command": ["x"], "resources": {"cpus": "2"}}]}`, connect.CodeFailedPrecondition, "CPU"},
	} {
		refused(t, expect.ErrorOf(f.SubmitJob(f.ctx, &allotv1.SubmitJobRequest{Spec: specOf(c.spec)})), c.code, c.text)
	}
	refused(t, expect.ErrorOf(f.SubmitJob(f.ctx, &allotv1.SubmitJobRequest{})), connect.CodeInvalidArgument, "stage")
	huge := &allotv1.SubmitJobRequest{IdempotencyKey: strings.Repeat("x", 64<<20)}
	refused(t, expect.ErrorOf(f.SubmitJob(f.ctx, huge)), connect.CodeResourceExhausted, "")
	expect.Equal(t, "jobs", len(expect.Value(f.ListJobs(f.ctx, &allotv1.ListJobsRequest{IncludeEnded: true})).Jobs), 0)
}

func TestNoReplyHoldsTheEnvironmentAndNoTokenIsStored(t *testing.T) {
	f := newFixture(t)
	id := f.submit(specOf(`{"environ": ["A=secret", "ALLOT_TOKEN=t"], "stages": [{"command": ["x"], "env": {"B": "secret"}, "lines": ["secret"]}]}`))
	response := expect.Value(f.GetJob(f.ctx, &allotv1.GetJobRequest{Job: id}))
	if strings.Contains(response.String(), "secret") {
		t.Errorf("got %v", response)
	}
	stored, _, err := f.server.store.LoadJob(job.ID(id))
	expect.OK(t, err)
	expect.Equal(t, "stored", stored.Spec.Environ, []string{"A=secret"})
	checkEnv(t, f.join("n", offer(1, "l")).order().Launch.Env, "A=secret B=secret")
}

func TestListsComeInPages(t *testing.T) {
	f := newFixture(t)
	w := f.join("n", offer(3, "l"))
	f.submit(tasks(3))
	w.report(exited(w.order().Attempt, 0), exited(w.order().Attempt, 1), exited(w.order().Attempt, 0))
	f.submit(tasks(1))
	f.submit(tasks(1))
	jobs := func(request *allotv1.ListJobsRequest) (text string) {
		response := expect.Value(f.ListJobs(f.ctx, request))
		for _, j := range response.Jobs {
			text += fmt.Sprint(j.Id, " ")
		}
		return fmt.Sprint(text, response.More)
	}
	expect.Equal(t, "live", jobs(&allotv1.ListJobsRequest{Mine: true}), "3 2 false")
	expect.Equal(t, "a page", jobs(&allotv1.ListJobsRequest{IncludeEnded: true, Limit: 2}), "3 2 true")
	expect.Equal(t, "the last page", jobs(&allotv1.ListJobsRequest{IncludeEnded: true, Limit: 2, Before: 3}), "2 1 false")

	attempts := func(request *allotv1.ListAttemptsRequest) (text string) {
		response := expect.Value(f.ListAttempts(f.ctx, request))
		for _, a := range response.Attempts {
			text += fmt.Sprint(a.Stage, ".", a.Task, " ")
		}
		return fmt.Sprint(text, response.More)
	}
	expect.Equal(t, "a page", attempts(&allotv1.ListAttemptsRequest{Job: 1, After: f.attempts(1)[0].Id, Limit: 1}), "main.1 true")
	expect.Equal(t, "a task", attempts(&allotv1.ListAttemptsRequest{Job: 1, Task: &allotv1.TaskRef{Index: 2}}), "main.2 false")
	expect.Equal(t, "failures", attempts(&allotv1.ListAttemptsRequest{Job: 1, Outcomes: []allotv1.Outcome{allotv1.Outcome_OUTCOME_FAILED}}), "main.1 false")
}

func TestCancelUpdateAndRetry(t *testing.T) {
	f := newFixture(t)
	id := f.submit(tasks(2))
	expect.Equal(t, "reason", expect.Value(f.ExplainJob(f.ctx, &allotv1.ExplainJobRequest{Job: id})).Waits[0].Reason, "no-nodes")
	w := f.join("n", offer(2, "l"))
	first, second := w.order().Attempt, w.order().Attempt
	w.report(exited(first, 0))

	hour := durationpb.New(time.Hour)
	updated := expect.Value(f.UpdateJob(f.ctx, &allotv1.UpdateJobRequest{Job: id, Priority: new(int32(5)), Time: hour})).Job
	expect.Equal(t, "priority", updated.Priority, 5)
	expect.Equal(t, "time limit", w.order().TimeLimit, hour)

	expect.Value(f.CancelJob(f.ctx, &allotv1.CancelJobRequest{Job: id, Task: &allotv1.TaskRef{Index: 1}}))
	if stop := w.order(); stop.Attempt != second || stop.Launch != nil || stop.Grace.AsDuration() != job.DefaultGrace {
		t.Errorf("got %v", stop)
	}
	w.report(stopped(second))
	ended := f.job(id)
	expect.Equal(t, "counts", ended.Counts, &allotv1.Counts{Succeeded: 1, Cancelled: 1})
	expect.Equal(t, "cancelled again", expect.Value(f.CancelJob(f.ctx, &allotv1.CancelJobRequest{Job: id})).Job, ended)
	expect.Equal(t, "explained", expect.Value(f.ExplainJob(f.ctx, &allotv1.ExplainJobRequest{Job: id})), &allotv1.ExplainJobResponse{Job: ended})
	refused(t, expect.ErrorOf(f.UpdateJob(f.ctx, &allotv1.UpdateJobRequest{Job: id, Time: hour})), connect.CodeFailedPrecondition, "has ended")

	expect.Equal(t, "retried", expect.Value(f.RetryJob(f.ctx, &allotv1.RetryJobRequest{Job: id})).Tasks, 1)
	rerun := w.order()
	checkEnv(t, rerun.Launch.Env, "ALLOT_TASK=1 ALLOT_ATTEMPT=2")
	w.report(exited(rerun.Attempt, 0))

	dependent := tasks(1)
	dependent.AfterJobs = []int64{id}
	next := f.submit(dependent)
	checkEnv(t, w.order().Launch.Env, "ALLOT_JOB="+itoa(next))
}

func TestWhatDoesNotExistIsNamed(t *testing.T) {
	f := newFixture(t)
	for _, err := range []error{
		expect.ErrorOf(f.GetJob(f.ctx, &allotv1.GetJobRequest{Job: 9})),
		expect.ErrorOf(f.ListAttempts(f.ctx, &allotv1.ListAttemptsRequest{Job: 9})),
		expect.ErrorOf(f.ExplainJob(f.ctx, &allotv1.ExplainJobRequest{Job: 9})),
		expect.ErrorOf(f.CancelJob(f.ctx, &allotv1.CancelJobRequest{Job: 9})),
		expect.ErrorOf(f.RetryJob(f.ctx, &allotv1.RetryJobRequest{Job: 9})),
		expect.ErrorOf(f.UpdateJob(f.ctx, &allotv1.UpdateJobRequest{Job: 9})),
	} {
		refused(t, err, connect.CodeNotFound, "there is no job 9")
	}
	id := f.submit(specOf(`{"stages": [{"name": "a", "command": ["x"]}, {"name": "b", "command": ["x"]}]}`))
	cancel := func(stage string, index int64) error {
		return expect.ErrorOf(f.CancelJob(f.ctx, &allotv1.CancelJobRequest{Job: id, Task: &allotv1.TaskRef{Stage: stage, Index: index}}))
	}
	refused(t, cancel("", 0), connect.CodeInvalidArgument, "as in 1.a.0")
	refused(t, cancel("c", 0), connect.CodeNotFound, `no stage "c", only a, b`)
	refused(t, cancel("b", -1), connect.CodeNotFound, "stage b of job 1 has no task -1")
}

func TestJSONOverHTTP1(t *testing.T) {
	f := newFixture(t)
	body := strings.NewReader(`{"spec": {"stages": [{"command": ["true"]}]}}`)
	response, err := httpClient(f.options.Home.Socket(), false).Post(baseURL+allotv1.AllotServiceSubmitJobProcedure, "application/json", body)
	expect.OK(t, err)
	defer response.Body.Close()
	expect.Equal(t, "reply", response.Proto+" "+strings.ReplaceAll(string(expect.Value(io.ReadAll(response.Body))), " ", ""), `HTTP/1.1 {"job":"1"}`)
}
