package server

import (
	"testing"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
)

func TestOnlyItsOwnerGetsAJobBackAndNeverItsEnvironment(t *testing.T) {
	f := newFixture(t, func(o *Options) { o.Settings.Listen = "127.0.0.1:0" })
	owner, other := f.holding(f.token(userToken, "u1")), f.holding(f.token(userToken, "u2"))
	request := &allotv1.RecallJobRequest{Job: owner.submit(specOf(`{"environ": ["KEY=secret"], "stages": [{"command": ["a"], "env": {"A": "b"}, "lines": ["l"]}]}`))}

	spec := expect.Value(owner.RecallJob(f.ctx, request)).Spec
	expect.Equal(t, "env", spec.Stages[0].Env, map[string]string{"A": "b"})
	expect.Equal(t, "lines", spec.Stages[0].Lines, []string{"l"})
	expect.Equal(t, "variables of the environment", len(spec.Environ), 0)

	_, err := other.RecallJob(f.ctx, request)
	refused(t, err, connect.CodePermissionDenied, "belongs to u1")
	_, err = f.RecallJob(f.ctx, request) // an administrator
	refused(t, err, connect.CodePermissionDenied, "only its owner may read it whole")
}
