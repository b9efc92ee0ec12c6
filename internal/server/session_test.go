package server

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/protocol/wire"
)

func itoa[N int | int64](n N) string { return strconv.FormatInt(int64(n), 10) }

// checkEnv takes the NAME=VALUE entries that must be there.
func checkEnv(t *testing.T, env []string, want string) {
	t.Helper()
	for entry := range strings.FieldsSeq(want) {
		if !slices.Contains(env, entry) {
			t.Errorf("%s is not in %q", entry, env)
		}
	}
}

func TestHandshake(t *testing.T) {
	f := newFixture(t)
	hello := &wire.Hello{Protocol: wire.Protocol, Node: "n"}
	refused(t, expect.ErrorOf(f.tryJoin(&wire.Hello{Protocol: 99, Release: "v9"}, nil)), connect.CodeFailedPrecondition, "(allot v9) speaks protocol 99")
	refused(t, expect.ErrorOf(f.tryJoin(nil, nil)), connect.CodeInvalidArgument, "hello")
	refused(t, expect.ErrorOf(f.tryJoin(hello, nil)), connect.CodeInvalidArgument, "join")
	refused(t, expect.ErrorOf(f.tryJoin(hello, offer(-1, "l"))), connect.CodeInvalidArgument, "CPUs")
	refused(t, expect.ErrorOf(f.tryJoin(hello, &wire.Join{Labels: map[string]string{"k": "\xff"}})), connect.CodeInvalidArgument, "UTF-8")

	first := f.join("n", offer(1, "l"))
	expect.Equal(t, "lease", first.welcome.Lease.AsDuration(), f.options.Settings.Sched.Lease)
	expect.Equal(t, "log limit", first.welcome.LogLimit, f.options.Settings.LogLimit)
	refused(t, expect.ErrorOf(f.tryJoin(hello, offer(1, "other"))), connect.CodeAlreadyExists, "node n")
	first.settle()

	second := f.join("n", offer(1, "l"))
	refused(t, first.end(), connect.CodeAborted, "connected again")
	f.submit(tasks(1))
	expect.Equal(t, "arguments", second.order().Launch.Args, []string{"run", "0"})
}

func TestEveryResultIsAcknowledgedButOnlyTheFirstCounts(t *testing.T) {
	f := newFixture(t)
	w := f.join("n", offer(1, "l"))
	id := f.submit(tasks(1))
	attempt := w.order().Attempt

	other := f.join("other", offer(1, "l2"))
	other.print(attempt, 0, "forged")
	other.report(exited(attempt, 0))
	expect.Equal(t, "state", f.job(id).State, allotv1.State_STATE_RUNNING)

	w.print(attempt, 0, "real")
	w.print(attempt, 0, "real!")
	w.report(exited(attempt, 7))
	w.print(attempt, 5, "late")
	w.report(exited(attempt, 0))
	expect.Equal(t, "exit code", f.job(id).ExitCode, new(int32(7)))
	expect.Equal(t, "output", f.logs(id).output[attempt], "real!")
}

func TestRunningWorkSurvivesARestart(t *testing.T) {
	f := newFixture(t)
	w := f.join("n", offer(2, "l"))
	id := f.submit(tasks(3))
	begun, missed := w.order(), w.order()
	w.print(begun.Attempt, 0, "one ")
	w.settle()

	f.restart()
	refused(t, w.end(), connect.CodeUnavailable, "shutting down")
	expect.Equal(t, "node", f.nodeState(), "away")
	again := f.join("n", offer(2, "l", begun.Attempt))
	expect.Equal(t, "store", again.welcome.Store, w.welcome.Store)
	order := again.order()
	if order.Attempt == begun.Attempt { // a running attempt's order may be repeated too
		order = again.order()
	}
	expect.Equal(t, "the order that never arrived", order, missed)

	again.print(begun.Attempt, 0, "one two")
	again.report(exited(begun.Attempt, 0), exited(missed.Attempt, 0))
	for order.Attempt <= missed.Attempt {
		order = again.order()
	}
	again.report(exited(order.Attempt, 0))
	expect.Equal(t, "state", f.job(id).State, allotv1.State_STATE_SUCCEEDED)
	expect.Equal(t, "attempts", len(f.attempts(id)), 3)
	expect.Equal(t, "output", f.logs(id).output[begun.Attempt], "one two")

	f.restart()
	expect.Equal(t, "the next id", f.submit(tasks(1)), id+1)
}

func TestASilentWorkerLosesItsAttempts(t *testing.T) {
	f := newFixture(t, func(o *Options) { o.Settings.Sched.Lease = time.Second })
	id := f.submit(tasks(1))
	var w *worker
	f.eventually("joined within a lease", func() bool {
		var err error
		w, err = f.tryJoin(&wire.Hello{Protocol: wire.Protocol, Node: "n"}, offer(1, "l"))
		return err == nil
	})
	attempt := w.order().Attempt
	refused(t, w.end(), connect.CodeDeadlineExceeded, "silent")
	f.eventually("lost", func() bool { return f.attempts(id)[0].Outcome == allotv1.Outcome_OUTCOME_LOST })

	f.options.Settings.Sched.Lease = time.Hour
	f.restart()
	w = f.join("n", offer(1, "l", attempt))
	if orphan := w.order(); orphan.Attempt != attempt || orphan.Launch != nil {
		t.Fatalf("the lost attempt was not stopped first: %v", orphan)
	}
	w.report(stopped(attempt))
	checkEnv(t, w.order().Launch.Env, "ALLOT_ATTEMPT=2")
}

func TestAWorkerThatHangsUpFreesItsName(t *testing.T) {
	f := newFixture(t)
	f.join("n", offer(1, "l")).hangUp()
	f.eventually("down", func() bool { return f.nodeState() == "down" })
	f.join("n", offer(1, "another incarnation"))
	expect.Equal(t, "node", f.nodeState(), "ready")
}

func TestAWorkerThatDoesNotReadHoldsNobodyUp(t *testing.T) {
	f := newFixture(t)
	f.http = httpClient(f.options.Home.Socket(), true)
	slow := f.join("slow", offer(40, "l"))
	large := tasks(40)
	large.Environ = []string{"A=" + strings.Repeat("x", 900_000)}
	f.submit(large)

	f.http = httpClient(f.options.Home.Socket(), true)
	w := f.join("quick", offer(1, "l2"))
	id := f.submit(tasks(1))
	w.report(exited(w.order().Attempt, 0))
	expect.Equal(t, "state", f.job(id).State, allotv1.State_STATE_SUCCEEDED)
	for i := range 40 {
		expect.Equal(t, "task", slow.order().Launch.Args[1], itoa(i))
	}
}

func TestAGangMeets(t *testing.T) {
	f := newFixture(t)
	w := f.join("n", offer(2, "l"))
	f.submit(specOf(`{"stages": [{"command": ["run"], "gang": true, "tasks": 2}]}`))
	first := w.order()
	expect.Equal(t, "rank 0", first.Launch.Rendezvous, &wire.Rendezvous{Host: "127.0.0.1"})
	w.send(&wire.WorkerMessage{Ports: []*wire.Port{{Attempt: first.Attempt, Port: 4000}}})
	second := first
	for second.Attempt == first.Attempt {
		second = w.order()
	}
	expect.Equal(t, "rank 1", second.Launch.Rendezvous, &wire.Rendezvous{Host: "127.0.0.1", Port: 4000})

	w.send(&wire.WorkerMessage{Calls: []*wire.BarrierCall{{Attempt: second.Attempt, Call: 1, Value: "\xff"}}})
	w.settle()
	f.restart()
	w = f.join("n", offer(2, "l", first.Attempt, second.Attempt))
	w.send(&wire.WorkerMessage{Calls: []*wire.BarrierCall{{Attempt: first.Attempt, Call: 1, Value: "a"}}})
	w.settle()
	expect.Equal(t, "answers", len(w.answers), 2)
	expect.Equal(t, "values", w.answers[0].Values, []string{"a", "\xff"})

	w.answers = nil
	w.send(&wire.WorkerMessage{Calls: []*wire.BarrierCall{{Attempt: first.Attempt, Call: 2}, {Attempt: first.Attempt, Call: 2, Withdrawn: true}}})
	w.settle()
	if len(w.answers) != 1 || w.answers[0].Failure == "" {
		t.Errorf("a withdrawn call got %v", w.answers)
	}
}

func TestOutputThatCannotBeStoredIsNoted(t *testing.T) {
	f := newFixture(t)
	expect.OK(t, os.WriteFile(f.options.Home.Logs(), nil, 0o600))
	w := f.join("n", offer(1, "l"))
	id := f.submit(tasks(1))
	attempt := w.order().Attempt
	w.print(attempt, 0, "text")
	w.report(exited(attempt, 0))
	if got := f.attempts(id)[0]; got.Outcome != allotv1.Outcome_OUTCOME_SUCCEEDED || !strings.Contains(got.Note, "could not be stored") {
		t.Errorf("got %v", got)
	}
}

func TestARenewalIsEchoed(t *testing.T) {
	w := newFixture(t).join("n", offer(1, "l"))
	w.send(&wire.WorkerMessage{Renewal: 42})
	expect.Equal(t, "echo", expect.Value(w.stream.Receive()), &wire.ServerMessage{Renewed: 42})
}

func TestAWorkerIsToldHowMuchOfItsOwnOutputIsStored(t *testing.T) {
	f := newFixture(t)
	w := f.join("n", offer(1, "l"))
	f.submit(tasks(1))
	attempt := w.order().Attempt
	w.print(attempt, 0, "text")
	w.settle()
	for node, want := range map[string][]*wire.Received{"n": {{Attempt: attempt, Offset: 4}}, "other": nil} {
		stream := expect.Value(wire.NewWorkerServiceClient(f.http, baseURL).Session(f.ctx))
		expect.OK(t, stream.Send(&wire.WorkerMessage{Hello: &wire.Hello{Protocol: wire.Protocol, Node: node}}))
		expect.Value(stream.Receive())
		expect.OK(t, stream.Send(&wire.WorkerMessage{Join: offer(1, "l", attempt)}))
		expect.Equal(t, "received by "+node, expect.Value(stream.Receive()).Received, want)
		expect.OK(t, stream.CloseRequest())
	}
}
