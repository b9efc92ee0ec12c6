package spark

import (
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

func TestALeaderCanOnlyResizeItsOwnGang(t *testing.T) {
	c := harness.New(t).StartRemoteCluster("")
	c.Write("gang.yaml", `gang: true
roles:
  - {name: driver, command: [sleep, "600"], resources: {cpus: 0.1}, leader: true}
  - {name: executor, command: [sleep, "600"], resources: {cpus: 0.1}, tasks: 1, min_tasks: 1, restart: alone}
`)
	for _, id := range []string{"1", "2"} {
		c.Laptop.Allot("run", "-d", "-f", c.Path("gang.yaml"))
		c.Await("job "+id+" to run", func() bool { return c.Show(id).Counts.Running == 2 })
	}
	as := func(token string) *client.Client {
		address := expect.Value(client.ParseAddress(c.URL))
		address.Token = expect.Value(auth.ParseToken(token))
		return client.New(address)
	}
	attempts := expect.Value(as(c.Token).AllAttempts(t.Context(), &allotv1.ListAttemptsRequest{Job: 1}))
	status := func(rank int, procedure, body string) int {
		request := expect.Value(http.NewRequestWithContext(t.Context(), http.MethodPost, "http://allot"+procedure, strings.NewReader(body)))
		request.Header.Set("Content-Type", "application/json")
		request.Header.Set(wire.AttemptHeader, fmt.Sprintf(wire.AttemptFormat, 1, attempts[rank].Id))
		response, err := as(c.NodeToken).Relay().RoundTrip(request)
		expect.OK(t, err)
		defer response.Body.Close()
		return response.StatusCode
	}
	const resize = allotv1.AllotServiceResizeJobProcedure
	expect.Equal(t, "resizing its own job", status(0, resize, `{"job": 1, "tasks": 1}`), http.StatusOK)
	expect.Equal(t, "resizing its user's other job", status(0, resize, `{"job": 2, "tasks": 1}`), http.StatusForbidden)
	expect.Equal(t, "cancelling its own job", status(0, allotv1.AllotServiceCancelJobProcedure, `{"job": 1}`), http.StatusForbidden)
	expect.Equal(t, "an executor's resizing", status(1, resize, `{"job": 1, "tasks": 1}`), http.StatusForbidden)
}
