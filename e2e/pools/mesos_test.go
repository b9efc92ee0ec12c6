package pools

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/pool/mesos/mesostest"
)

func TestMesosOfferOneMegabyteShortIsDeclined(t *testing.T) {
	s := harness.New(t)
	master := s.StartMesos(mesostest.Options{})
	s.StartPool(harness.Engine{Pool: fmt.Sprintf("engine: mesos\nworker: {cpus: 2, memory: 100MB}\nmesos: {master: %q}", master.URL)})
	run := s.Start("run", "--partition", "lent", "--cpus", "2", "echo", "it ran")
	s.Await("REVIVE", func() bool { return len(master.Calls("REVIVE")) > 0 })
	s.AwaitShown("Mesos has made no offer", "why", "1")

	agent := func(id string, memory float64) mesostest.Agent {
		return mesostest.Agent{ID: id, Resources: mesostest.Resources{"cpus": 4, "mem": memory}}
	}
	offers := master.Offer(agent("s1", 484), agent("s2", 483), agent("s3", 484))
	run.Exits(0).Says("it ran")
	s.Await("SUPPRESS", master.Suppressed)
	offers = append(offers, master.Offer(agent("s4", 484))...)
	s.Await("the last offer's answer", func() bool { return master.Answers("DECLINE")[offers[3]] > 0 })
	s.Await("the worker's return", func() bool { return len(master.Running()) == 0 && master.Unacknowledged() == 0 })

	if got, want := master.Answers("DECLINE"), map[string]int{offers[1]: 1, offers[2]: 1, offers[3]: 1}; !maps.Equal(got, want) {
		t.Errorf("declined %v, want %v", got, want)
	}
	if got, want := master.Answers("ACCEPT"), map[string]int{offers[0]: 1}; !maps.Equal(got, want) {
		t.Fatalf("accepted %v, want %v", got, want)
	}
	tasks := master.Calls("ACCEPT")[0].Accept.Operations[0].Launch.TaskInfos
	if len(tasks) != 1 || tasks[0].AgentID.Value != "s1" || !maps.Equal(tasks[0].Taken(), mesostest.Resources{"cpus": 2, "mem": 484}) {
		t.Errorf("launched %+v", tasks)
	}
	s.WantAttempts("1", tasks[0].Name+":succeeded")
}

func TestMesosProvisionsAndReplacesWorkers(t *testing.T) {
	s := harness.New(t)
	master := s.StartMesos(mesostest.Options{Principal: "allot", Secret: "sesame"})
	s.Write("secret", "sesame\n")
	master.AddAgents(
		mesostest.Agent{ID: "plain", Resources: mesostest.Resources{"cpus": 8, "mem": 8000}},
		mesostest.Agent{ID: "gpus", Resources: mesostest.Resources{"cpus": 8, "mem": 8000, "gpus": 1, "gpus(ml)": 3}},
	)
	checkProvisioning(s, harness.Engine{
		Pool: fmt.Sprintf("engine: mesos\nworker: {cpus: 1, memory: 1Gi, gpu: 2}\n"+
			"mesos: {master: %q, role: ml, principal: allot, secret_file: secret, allot_uri: 'file://%s'}", master.Standby("//%s/api/v1/scheduler"), harness.Binary),
		Workers: func() []string { return slices.Collect(maps.Keys(master.Running())) },
		Evict:   master.Evict,
	})

	s.Write("server.yaml", strings.SplitAfter(s.Read("server.yaml"), "\n")[0]) // which has no pools
	s.Allot("reload")
	s.Await("TEARDOWN", func() bool { return len(master.Calls("TEARDOWN")) > 0 })
}

func TestMesosRefusalIsShownWhileTheRestCarriesOn(t *testing.T) {
	s := harness.New(t)
	master := s.StartMesos(mesostest.Options{Principal: "allot", Secret: "sesame"})
	s.StartPool(harness.Engine{Pool: fmt.Sprintf("engine: mesos\nworker: {cpus: 1, memory: 1Gi}\nmesos: {master: %q}", master.URL)})
	s.AwaitShown("401 Unauthorized", "pools")
	s.StartWorker("own")
	s.Allot("run", "true")
}
