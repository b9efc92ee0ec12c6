package server

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"testing"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/protocol/wire"
)

// viewer is a client of WatchJob that checks the order of what it receives.
type viewer struct {
	f       *fixture
	request *allotv1.WatchJobRequest
	stream  *connect.ServerStreamForClient[allotv1.WatchJobResponse]
	hangUp  func()

	job      *allotv1.Job
	last     int64
	offsets  map[int64]int64
	output   map[int64]string // with a ~ for each cut
	ended    []*allotv1.Attempt
	mostOpen int
}

func (f *fixture) watch(request *allotv1.WatchJobRequest) *viewer {
	v := &viewer{f: f, request: request, hangUp: func() {}, offsets: map[int64]int64{}, output: map[int64]string{}}
	v.resume()
	return v
}

func (f *fixture) follow(id int64) *viewer {
	return f.watch(&allotv1.WatchJobRequest{Job: id, Output: true, Follow: true})
}

func (f *fixture) logs(id int64) *viewer {
	return f.watch(&allotv1.WatchJobRequest{Job: id, Output: true}).toEnd()
}

func (v *viewer) resume() {
	v.hangUp()
	ctx, cancel := context.WithCancel(v.f.ctx)
	v.request.Cursor = &allotv1.Cursor{LastAttempt: v.last, Offsets: maps.Clone(v.offsets)}
	stream := expect.Value(v.f.WatchJob(ctx, v.request))
	v.stream, v.hangUp = stream, func() {
		cancel()
		_ = stream.Close()
	}
	v.f.t.Cleanup(v.hangUp)
}

// receive takes up to so many events of the next response, and reports whether there was one.
func (v *viewer) receive(limit int) bool {
	t := v.f.t
	if !v.stream.Receive() {
		return false
	}
	if v.job.GetEndTime() != nil {
		t.Fatal("a response came after the job's end")
	}
	response := v.stream.Msg()
	for _, event := range response.Events[:min(limit, len(response.Events))] {
		started, output, ended := event.GetStarted(), event.GetOutput(), event.GetEnded()
		offset, open := v.offsets[output.GetAttempt()+ended.GetId()]
		switch {
		case started != nil && started.Id > v.last:
			v.last, v.offsets[started.Id] = started.Id, 0
			v.mostOpen = max(v.mostOpen, len(v.offsets))
		case output != nil && open && output.Offset >= offset:
			v.output[output.Attempt] += strings.Repeat("~", int(min(1, output.Offset-offset))) + string(output.Data)
			v.offsets[output.Attempt] = output.Offset + int64(len(output.Data))
		case ended != nil && open:
			delete(v.offsets, ended.Id)
			v.ended = append(v.ended, ended)
		default:
			t.Fatalf("out of order: %.200v", event.String())
		}
	}
	if response.Job != nil && limit >= len(response.Events) {
		v.job = response.Job
	}
	return true
}

const everyEvent = 1 << 30

func (v *viewer) until(holds func() bool) {
	v.f.t.Helper()
	for !holds() {
		if !v.receive(everyEvent) {
			v.f.t.Fatalf("the stream ended early: %v", v.stream.Err())
		}
	}
}

func (v *viewer) end() error {
	for v.receive(everyEvent) {
		continue
	}
	return v.stream.Err()
}

func (v *viewer) toEnd() *viewer {
	v.f.t.Helper()
	expect.OK(v.f.t, v.end())
	return v
}

// numbered returns text of about n bytes in which no part repeats.
func numbered(n int) string {
	var text strings.Builder
	for i := 0; text.Len() < n; i++ {
		fmt.Fprintln(&text, i)
	}
	return text.String()
}

func TestWatchIsLiveAndOutlastsARestart(t *testing.T) {
	f := newFixture(t)
	id := f.submit(tasks(2))
	v := f.follow(id)
	v.until(func() bool { return v.job.GetState() == allotv1.State_STATE_WAITING })
	w := f.join("n", offer(2, "l"))
	a, b := w.order().Attempt, w.order().Attempt
	v.until(func() bool { return v.last == b })
	w.print(a, 0, "one ")
	v.until(func() bool { return v.output[a] == "one " })
	expect.Equal(t, "without follow", f.logs(id).output, map[int64]string{a: "one "})

	f.restart()
	refused(t, v.end(), connect.CodeUnavailable, "shutting down")
	v.resume()
	w = f.join("n", offer(2, "l", a, b))
	w.print(a, 0, "one two")
	v.until(func() bool { return v.output[a] == "one two" })
	w.print(b, 100, "after a cut")
	w.report(exited(b, 3))
	v.until(func() bool { return len(v.ended) == 1 })
	w.report(exited(a, 0))
	v.toEnd()
	expect.Equal(t, "output", v.output, map[int64]string{a: "one two", b: "~after a cut"})
	expect.Equal(t, "job", v.job, f.job(id))
	expect.Equal(t, "the failure", v.ended[0], f.attempts(id)[1])
}

func TestWatchResumesAfterAnyEvent(t *testing.T) {
	f := newFixture(t)
	w := f.join("n", offer(4, "l"))
	id := f.submit(tasks(4))
	want := map[int64]string{}
	for _, size := range []int{700_000, 0, 10, 200_000} {
		attempt := w.order().Attempt
		if text := numbered(size); text != "" {
			want[attempt] = text
			w.print(attempt, 0, text)
		}
		w.report(exited(attempt, 0))
	}
	for _, follow := range []bool{false, true} {
		for _, events := range []int{1, 3} {
			v := f.watch(&allotv1.WatchJobRequest{Job: id, Output: true, Follow: follow})
			for v.receive(events) && v.job.GetEndTime() == nil {
				v.resume()
			}
			if !maps.Equal(want, v.output) || len(v.ended) != 4 || v.mostOpen != 1 {
				t.Errorf("follow %t, resumed every %d events: %d ended, %d open at once, output equal: %t", follow, events, len(v.ended), v.mostOpen, maps.Equal(want, v.output))
			}
		}
	}
}

func TestAChattyTaskDoesNotHideAQuietOne(t *testing.T) {
	f := newFixture(t)
	w := f.join("n", offer(2, "l"))
	id := f.submit(tasks(2))
	chatty, quiet, text := w.order().Attempt, w.order().Attempt, numbered(4<<20)
	w.print(chatty, 0, text)
	w.print(quiet, 0, "hello")
	w.settle()
	v := f.follow(id)
	v.until(func() bool { return v.output[quiet] == "hello" })
	if n := len(v.output[chatty]); n > len(text)/4 {
		t.Errorf("%d bytes came first", n)
	}
	v.until(func() bool { return v.output[chatty] == text })
}

func TestWatchersOfManyTasks(t *testing.T) {
	const slots, total = 500, 2500
	f := newFixture(t)
	w := f.join("n", offer(slots, "l"))
	id := f.submit(tasks(total))
	live, progress := f.follow(id), f.watch(&allotv1.WatchJobRequest{Job: id, Follow: true})
	for range total / slots {
		var results []*wire.Result
		for range slots {
			results = append(results, exited(w.order().Attempt, 0))
		}
		w.report(results...)
	}
	expect.Equal(t, "ends seen live", len(live.toEnd().ended), total)
	expect.Equal(t, "ends seen later", len(f.logs(id).ended), total)
	expect.Equal(t, "ends seen without output", len(progress.toEnd().ended), 0)
	expect.Equal(t, "counts", progress.job.Counts, &allotv1.Counts{Succeeded: total})
}

func TestWatchOneTask(t *testing.T) {
	f := newFixture(t)
	w := f.join("n", offer(2, "l"))
	id := f.submit(specOf(`{"stages": [{"command": ["run"], "array": "5,7", "retries": 1}]}`))
	task := &allotv1.TaskRef{Index: 7}
	v := f.watch(&allotv1.WatchJobRequest{Job: id, Task: task, Output: true, Follow: true})
	other, first := w.order().Attempt, w.order().Attempt
	w.print(other, 0, "other")
	w.print(first, 0, "first")
	w.report(exited(first, 1))
	second := w.order().Attempt // after its back-off, so the loop has woken by itself
	w.print(second, 0, "second")
	w.report(exited(second, 0))
	expect.Equal(t, "both attempts", v.toEnd().output, map[int64]string{first: "first", second: "second"})
	expect.Equal(t, "state", v.job.State, allotv1.State_STATE_RUNNING)
	v = f.watch(&allotv1.WatchJobRequest{Job: id, Task: task, Output: true, AttemptNumber: 2})
	expect.Equal(t, "one attempt", v.toEnd().output, map[int64]string{second: "second"})
}

func TestWatchRefusals(t *testing.T) {
	f := newFixture(t)
	id := f.submit(tasks(1))
	refused(t, f.follow(9).end(), connect.CodeNotFound, "there is no job 9")
	refused(t, f.watch(&allotv1.WatchJobRequest{Job: id, Task: &allotv1.TaskRef{Index: 1}}).end(), connect.CodeNotFound, "has no task 1")
	v := f.follow(id)
	v.last, v.offsets[5] = 5, 0
	v.resume()
	refused(t, v.end(), connect.CodeInvalidArgument, "cursor")
}
