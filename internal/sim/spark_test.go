package sim

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/resource"
)

// sparkCase is one round of placement as Spark 4.1.2 made it.
type sparkCase struct {
	Name      string
	Quirk     string // if set, Spark's rounding kept out tasks that fit
	Executors []struct {
		ID        string
		CPUs      int
		Resources map[string][]string
	}
	TaskSets []struct {
		Name                  string
		Count, Priority, CPUs int
		Barrier               bool
		Resources             map[string]json.Number
	}
	Expect struct{ Assignments []assignment }
}

type assignment struct {
	TaskSet, Executor string
	Resources         map[resource.Name]map[string]float64
}

func (c sparkCase) scenario() string {
	var text strings.Builder
	text.WriteString("placement: round-robin\nuntil: 0s\nnodes:\n")
	for _, e := range c.Executors {
		fmt.Fprintf(&text, "  - {name: %s, resources: {cpus: %d", e.ID, e.CPUs)
		for name, addresses := range e.Resources {
			fmt.Fprintf(&text, ", %s: [%s]", name, strings.Join(addresses, ", "))
		}
		text.WriteString("}}\n")
	}
	text.WriteString("jobs:\n")
	for _, set := range c.TaskSets {
		// In Spark the lowest priority goes first.
		fmt.Fprintf(&text, "  - {name: %s, tasks: %d, priority: %d, gang: %t, resources: {cpus: %d", set.Name, set.Count, -set.Priority, set.Barrier, set.CPUs)
		for name, amount := range set.Resources {
			fmt.Fprintf(&text, ", %s: %s", name, amount)
		}
		text.WriteString("}}\n")
	}
	return text.String()
}

func TestRoundRobinPlacesAsSparkDoes(t *testing.T) {
	text, err := os.ReadFile("testdata/spark-placement.json")
	if err != nil {
		t.Fatal(err)
	}
	var file struct{ Cases []sparkCase }
	if err := json.Unmarshal(text, &file); err != nil {
		t.Fatal(err)
	}
	expect.Equal(t, "cases", len(file.Cases), 192)
	for _, c := range file.Cases {
		t.Run(c.Name, func(t *testing.T) {
			result := simulate(t, c.scenario())
			if c.Quirk != "" {
				tasks := 0
				for _, set := range c.TaskSets {
					tasks += set.Count
				}
				expect.Equal(t, "tasks started", len(result.Attempts), tasks)
				return
			}
			sameAmount := cmp.Comparer(func(a, b float64) bool { return math.Abs(a-b) <= 1e-9 })
			if diff := cmp.Diff(c.Expect.Assignments, assignments(result), sameAmount, cmpopts.EquateEmpty()); diff != "" {
				t.Errorf("assignments (-Spark +allot):\n%s\n%s", diff, c.scenario())
			}
		})
	}
}

func assignments(result *Result) []assignment {
	var all []assignment
	for _, a := range result.Attempts {
		granted := map[resource.Name]map[string]float64{}
		for _, grant := range a.Devices {
			if granted[grant.Name] == nil {
				granted[grant.Name] = map[string]float64{}
			}
			granted[grant.Name][grant.Address] = grant.Amount.Float()
		}
		all = append(all, assignment{a.Job, a.Node, granted})
	}
	return all
}
