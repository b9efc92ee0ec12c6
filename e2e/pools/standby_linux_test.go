//go:build integration

package pools

import (
	"fmt"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/pool/mesos/mesostest"
	"github.com/allot/allot/internal/server/store/pgtest"
)

func TestAStandbyTakesOverBorrowedWorkers(t *testing.T) {
	s := harness.New(t)
	master := s.StartMesos(mesostest.Options{})
	master.AddAgents(mesostest.Agent{ID: "a", Resources: mesostest.Resources{"cpus": 2, "mem": 8000}})
	f := harness.NewServerGroup(s, 2, pgtest.Start(t).NewDatabase(), "")
	f.Write("server.yaml", fmt.Sprintf(`pools: [{name: lent, max_workers: 2, worker: {cpus: 1}, idle: 1s, server_url: %q, mesos: {master: %q}}]`,
		strings.Join(f.Addresses, ","), master.URL))
	f.Allot("reload")
	f.Servers[1].Crash()
	f.StartServer(1)
	f.Servers[1].Says("standing by")

	task := harness.Survivor{Group: f, Run: f.Start("run", "--partition", "lent", "sh", "-c", "echo $$; "+harness.UntilReleased+"; echo $$").Says("\n")}
	f.Servers[0].Crash()
	f.Servers[1].Says("leading")
	f.Allot("run", "--partition", "lent", "true") // on a second worker
	task.AssertUntouched()
	f.Await("the workers to be returned", func() bool { return len(master.Running()) == 0 })
	if calls := master.Calls("SUBSCRIBE"); len(calls) != 2 || calls[1].FrameworkID.Value != "framework-1" {
		t.Errorf("the subscriptions are %+v", calls)
	}
}
