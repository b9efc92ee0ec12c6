package server

import (
	"testing"
	"time"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/server/store"
)

func TestARetryTakesItsOwnersEnvironmentOnceTheJobsIsErased(t *testing.T) {
	f := newSecureFixture(t, "")
	owner, w := f.holding(f.token(userToken, "u1")), f.join("n", offer(1, "l"))
	id := owner.submit(specOf(`{"environ": ["A=submitted"], "stages": [{"command": ["x"]}]}`))
	retry := func(caller *fixture, environ ...string) error {
		return expect.ErrorOf(caller.RetryJob(f.ctx, &allotv1.RetryJobRequest{Job: id, Environ: environ}))
	}
	w.report(exited(w.order().Attempt, 1))
	expect.OK(t, retry(f, "A=admin"))
	order := w.order()
	checkEnv(t, order.Launch.Env, "A=submitted")
	w.report(exited(order.Attempt, 1))

	expect.OK(t, f.server.loop.inspect(f.ctx, func(l *loop) error {
		return l.store.ExpireEnvironments(time.Now().Add(store.EnvironmentLife + time.Minute))
	}))
	refused(t, retry(f, "A=admin"), connect.CodeFailedPrecondition, "only u1 can retry it")
	refused(t, retry(owner), connect.CodeFailedPrecondition, "has been erased")
	refused(t, retry(owner, "A=\x00"), connect.CodeInvalidArgument, "NUL")
	expect.OK(t, retry(owner, "A=later", "ALLOT_TOKEN=t"))
	f.restart()
	checkEnv(t, f.join("n", offer(1, "l")).order().Launch.Env, "A=later")
	stored, _, err := f.server.store.LoadJob(1)
	expect.OK(t, err)
	expect.Equal(t, "stored", stored.Spec.Environ, []string{"A=later"})
}
