package server

import (
	"testing"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/server/api"
	"github.com/allot/allot/internal/server/store"
)

func TestADeposedLeaderDoesNotTellWatchersToSkipOutput(t *testing.T) {
	f := newFixture(t)
	w := f.join("n", offer(1, "l"))
	f.submit(tasks(1))
	attempt := w.order().Attempt
	w.print(attempt, 0, "first\n")
	w.settle()

	f.server.handling.RLock() // as a session does, so the term's fields stay
	defer f.server.handling.RUnlock()
	writer := newOutputWriter(f.server)
	f.server.store.Fail(store.ErrStandby)
	writer.write("n", []*wire.Output{{Attempt: attempt, Offset: 6, Data: []byte("last\n")}})
	expect.Equal(t, "what watchers take for printed", f.server.loop.live.Get(job.AttemptID(attempt)).Printed.Load(), 6)
}

func TestBytesThatAWorkerLacksAreCounted(t *testing.T) {
	f := newFixture(t)
	w := f.join("n", offer(1, "l"))
	id := f.submit(tasks(1))
	attempt := w.order().Attempt
	w.print(attempt, 0, "text")
	w.print(attempt, 10, "")
	w.report(exited(attempt, 0))

	stream := expect.Value(f.WatchJob(f.ctx, &allotv1.WatchJobRequest{Job: id, Output: true}))
	defer stream.Close()
	var output []*allotv1.Output
	for stream.Receive() {
		for _, event := range stream.Msg().Events {
			if event.GetOutput() != nil {
				output = append(output, event.GetOutput())
			}
		}
	}
	expect.Equal(t, "output", output, []*allotv1.Output{{Attempt: attempt, Data: []byte("text")}, {Attempt: attempt, Offset: 10, Loss: api.WhyOutputIsGone}})
}

func TestANoisyUserLosesOnlyTheirOwnOutput(t *testing.T) {
	f := newSecureFixture(t, "log_budget: 100Ki")
	w := expect.Value(f.holding(f.token(workerToken, "")).joinAs("n"))
	run := func(user *fixture, bytes int) job.AttemptID {
		user.submit(tasks(1))
		attempt := w.order().Attempt
		w.print(attempt, 0, string(make([]byte, bytes)))
		w.report(exited(attempt, 0))
		return job.AttemptID(attempt)
	}
	quiet, noisy := f.holding(f.token(userToken, "quiet")), f.holding(f.token(userToken, "noisy"))
	result, first, second := run(quiet, 14), run(noisy, 60<<10), run(noisy, 60<<10)
	logs := f.server.logs()
	f.eventually("the noisy user's first log to go", func() bool { return logs.Size(first) == 0 })
	expect.Equal(t, "the logs", logs.List(), []job.AttemptID{result, second})
}
