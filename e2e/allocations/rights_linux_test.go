package allocations

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/protocol/auth"
	"github.com/allot/allot/internal/protocol/wire"
)

func TestAJobActsAsItsUserAndAsNoAdministrator(t *testing.T) {
	h := harness.NewSharedHost(t)
	h.With("--worker").Start("worker", "--node-name", "n1", "--declare", "cpus=4").Says("joined")
	h.StartWorker("n2", "--declare", "cpus=4")
	h.Allot("run", "-d", "--", "sleep", "600")
	h.Write("job.sh", `#!/bin/sh
id -un; env | grep ALLOT_TOKEN
srun id -un
sbatch -o /dev/null --wrap true
allot cancel 1 2>/dev/null || echo may not cancel
allot node drain n1 2>/dev/null || echo may not drain
allot dashboard 2>/dev/null || echo may not sign in`)
	admin := h.With("--user", "nobody", "--admin")
	admin.Allot("sbatch", "-N2", "-D", "public", "-o", "out", "job.sh")
	admin.Start("wait", "2").Exits(0)
	expect.Equal(t, "the output", h.Read("public/out"), "nobody\nnobody\nnobody\nSubmitted batch job 3\nmay not cancel\nmay not drain\nmay not sign in\n")
	expect.Equal(t, "the owner of the job that it submitted", harness.Query[struct{ User string }](h.Sandbox, "show", "3").User, "nobody")
}

func TestOnlyAnAllocationsOwnWorkerSpeaksForIt(t *testing.T) {
	c := harness.New(t).StartRemoteCluster("")
	submit(c.Laptop, "", "echo started; "+harness.UntilReleased)
	awaitOutput(c.Sandbox, "started", 1)
	c.Laptop.Allot("run", "-d", "--", "sleep", "600")
	c.Await("job 2 to run", func() bool { return c.Show("2").State == "running" })

	as := func(token string) *client.Client {
		address := expect.Value(client.ParseAddress(c.URL))
		address.Token = expect.Value(auth.ParseToken(token))
		return client.New(address)
	}
	status := func(token string, job int64) int {
		attempt := expect.Value(as(c.Token).AllAttempts(t.Context(), &allotv1.ListAttemptsRequest{Job: job}))[0].Id
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		request := expect.Value(http.NewRequestWithContext(ctx, http.MethodPost, "http://allot"+allotv1.AllotServiceGetServerProcedure, strings.NewReader("{}")))
		request.Header.Set("Content-Type", "application/json")
		request.Header.Set(wire.AttemptHeader, fmt.Sprintf(wire.AttemptFormat, job, attempt))
		response, err := as(token).Relay().RoundTrip(request)
		expect.OK(t, err)
		defer response.Body.Close()
		return response.StatusCode
	}
	expect.Equal(t, "its own worker", status(c.NodeToken, 1), http.StatusOK)
	expect.Equal(t, "another worker", status(c.NewToken("--worker"), 1), http.StatusForbidden)
	expect.Equal(t, "a user", status(c.NewToken("--user", "other"), 1), http.StatusForbidden)
	expect.Equal(t, "a task that is no allocation", status(c.NodeToken, 2), http.StatusForbidden)
	c.Release()
	awaitEnd(c.Sandbox, "1", 0)
	expect.Equal(t, "an attempt that has ended", status(c.NodeToken, 1), http.StatusForbidden)
}
