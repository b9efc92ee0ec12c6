package server

import (
	"os"
	"testing"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/protocol/auth"
	"github.com/allot/allot/internal/protocol/wire"
)

// formatToken is u1's in testdata/schema-5.db, and good for nothing else.
const formatToken = "allot1_esjjayty_5652men2ezygp4dmlzvys3ixnvxvgs7b5laexx6rhrrxhyrejhl2lyd3gilmtcdaetuc3g2f3coq6kuhztm4yshwvfqwy3dpoqxgs3twmfwgszc3hmmrs"

// The first release (349ba0a) migrated this file from an earlier schema to its own, and last wrote
// it. Every later release must carry on from it, so it is never made anew. On
// node n, of three CPUs, u1 has these jobs:
//
//  1. succeeded, with an idempotency key;
//  2. failed in its second task;
//  3. a gang in attempts 4 and 5, whose rank 0 waits at the barrier;
//  4. waits for three CPUs, with a hold;
//  5. three tasks that wait behind that hold.
func TestADatabaseOfTheFirstReleaseCarriesOn(t *testing.T) {
	f := newFixture(t, func(o *Options) {
		o.Settings.Retention = 0
		expect.OK(t, os.WriteFile(o.Home.Database(), expect.Value(os.ReadFile("testdata/schema-5.db")), 0o600))
	})
	owner := client.New(client.Address{Socket: f.options.Home.Socket(), Token: expect.Value(auth.ParseToken(formatToken))})
	expect.Equal(t, "the job of a repeated key", expect.Value(owner.SubmitJob(f.ctx, &allotv1.SubmitJobRequest{Spec: tasks(1), IdempotencyKey: "key"})).Job, 1)
	expect.Equal(t, "the failed job", f.job(2).Counts, &allotv1.Counts{Succeeded: 1, Failed: 1})
	expect.Equal(t, "its exit code", f.attempts(2)[1].GetExitCode(), 7)
	expect.Equal(t, "the node's credential", expect.Value(f.server.store.NodeCredential("n")), "gkr7fjba")
	expect.OK(t, f.server.store.UnbindNode("n"))

	w := expect.Value(f.tryJoin(&wire.Hello{Protocol: wire.Protocol, Node: "n"}, offer(3, "l", 4, 5)))
	expect.Equal(t, "the gang's port", []int32{w.order().Launch.Rendezvous.Port, w.order().Launch.Rendezvous.Port}, []int32{4000, 4000})
	expect.Equal(t, "why a CPU is idle", expect.Value(f.ExplainJob(f.ctx, &allotv1.ExplainJobRequest{Job: 5})).Waits[0].Reason, "held-for-other")
	w.send(&wire.WorkerMessage{Calls: []*wire.BarrierCall{{Attempt: 5, Call: 1, Value: "late"}}})
	w.report(exited(4, 0), exited(5, 0))
	expect.Equal(t, "the barrier's answer", w.answers[0].Values, []string{"early", "late"})
	for _, want := range [][]string{{"large"}, {"run", "0"}, {"run", "1"}, {"run", "2"}} {
		order := w.order()
		expect.Equal(t, "command", order.Launch.Args, want)
		w.report(exited(order.Attempt, 0))
	}

	expect.Value(owner.RetryJob(f.ctx, &allotv1.RetryJobRequest{Job: 2, Environ: []string{"A=1"}}))
	retried := w.order()
	expect.Equal(t, "the retry's folder", retried.Launch.Dir, "/project")
	w.report(exited(retried.Attempt, 0))
	for id := range int64(5) {
		expect.Equal(t, "state", f.job(id+1).State, allotv1.State_STATE_SUCCEEDED)
	}
	expect.Equal(t, "the next job", f.submit(tasks(1)), 6)
}
