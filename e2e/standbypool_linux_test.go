//go:build integration

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/allot/allot/internal/pool/mesos/mesostest"
	"github.com/allot/allot/internal/server/store/pgtest"
)

func TestAStandbyTakesOverBorrowedWorkers(t *testing.T) {
	s := newSandbox(t)
	master := s.startMesos(mesostest.Options{})
	master.AddAgents(mesostest.Agent{ID: "a", Resources: mesostest.Resources{"cpus": 2, "mem": 8000}})
	f := newSite(s, 2, pgtest.Start(t).NewDatabase(), "")
	f.write("server.yaml", fmt.Sprintf(`pools: [{name: lent, max_workers: 2, worker: {cpus: 1}, idle: 1s, server_url: %q, mesos: {master: %q}}]`,
		strings.Join(f.addresses, ","), master.URL))
	f.allot("reload")
	f.servers[1].crash()
	f.startServer(1)
	f.servers[1].says("standing by")

	task := survivor{f, f.start("run", "--partition", "lent", "sh", "-c", "echo $$; "+hold+"; echo $$").says("\n")}
	f.servers[0].crash()
	f.servers[1].says("leading")
	f.allot("run", "--partition", "lent", "true") // on a second worker
	task.assertUntouched()
	f.await("the workers to be returned", func() bool { return len(master.Running()) == 0 })
	if calls := master.Calls("SUBSCRIBE"); len(calls) != 2 || calls[1].FrameworkID.Value != "framework-1" {
		t.Errorf("the subscriptions are %+v", calls)
	}
}
