package sim

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

// randomScenario has only tasks that end, a first node that stays, and others
// that come back if they leave.
func randomScenario(seed uint64) string {
	random := rand.New(rand.NewPCG(seed, 0))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	var text strings.Builder
	fmt.Fprintf(&text, "placement: %s\nhold_after: %s\n", pick("pack", "round-robin"), pick("0s", "5s", "never"))
	fmt.Fprintf(&text, "queues: [{name: a, capacity: 2w, preempt_by_priority: %s}, {name: b, capacity: 1w, order: fifo}]\nnodes:\n", pick("true", "false"))
	for i := range 1 + random.IntN(4) {
		node := fmt.Sprintf("name: n%d, resources: {cpus: %s, gpu: %s}", i, pick("4", "16"), pick("1", "2", "4"))
		if leaves := 1 + random.IntN(120); i > 0 && leaves < 60 {
			fmt.Fprintf(&text, "  - {%s, until: %ds}\n  - {%[1]s, at: %[3]ds}\n", node, leaves, leaves+random.IntN(9))
		} else {
			fmt.Fprintf(&text, "  - {%s}\n", node)
		}
	}
	text.WriteString("jobs:\n")
	for range 1 + random.IntN(15) {
		fmt.Fprintf(&text, "  - {at: %ds, runs: %ds, tasks: %d, user: %s, queue: %s, priority: %d, resources: {cpus: %s, gpu: %s}, %s, %s}\n",
			random.IntN(40), random.IntN(30), 1+random.IntN(5), pick("u", "v"), pick("a", "b"), random.IntN(2),
			pick("1", "3"), pick("0", "0.3", "0.5", "1", "2"), pick("gang: true", "gang: false"),
			pick("retries: 0", "backfill: true", "time: 30s, grace: 1s", "time: 9s, retries: 1"))
	}
	return text.String()
}

func TestRandomScenariosEndRepeatablyWithinCapacity(t *testing.T) {
	for seed := range uint64(300) {
		text := randomScenario(seed)
		result, err := Run(load(t, text), Options{Attempts: true})
		if err != nil {
			t.Fatalf("seed %d: %v\n%s", seed, err, text)
		}
		expect.Equal(t, "a second run", story(simulate(t, text)), story(result))
		expect.Equal(t, "jobs left", result.Summary.Jobs[job.Waiting]+result.Summary.Jobs[job.Running], 0)
		expectWithinCapacity(t, result.Attempts)
		if t.Failed() {
			t.Fatalf("seed %d:\n%s\n%+v", seed, text, result.Waiting)
		}
	}
}

func expectWithinCapacity(t *testing.T, attempts []Attempt) {
	t.Helper()
	type device struct{ node, address string }
	for i, latest := range attempts {
		used := map[device]resource.Amount{}
		for _, a := range attempts[:i+1] {
			if a.End != nil && *a.End <= latest.Start {
				continue
			}
			for _, grant := range a.Devices {
				d := device{a.Node, grant.Address}
				used[d] += grant.Amount
				if used[d] > resource.One {
					t.Errorf("at %s, %s of GPU %v is given out", latest.Start, used[d], d)
				}
			}
		}
	}
}
