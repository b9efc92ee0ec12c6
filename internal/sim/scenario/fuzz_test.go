package scenario

import (
	"slices"
	"testing"

	"github.com/allot/allot/internal/config/yamlkeys/yamltest"
)

func FuzzScenarioFile(f *testing.F) {
	f.Add(scenarioFile)
	f.Fuzz(func(t *testing.T, text string) {
		yamltest.SkipIfItNamesAFile(t, text)
		checkScenario(t, input{path: "in.yaml", text: []byte(text)})
	})
}

func FuzzTrace(f *testing.F) {
	for _, text := range []string{nodeList, podList, untimedPodList, itpTrace} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if in, err := newInput("in.csv", []byte(text)); err != nil {
			yamltest.ExpectPlace(t, err)
		} else {
			checkScenario(t, in, input{path: "cluster.yaml", text: []byte("nodes: [{}]")})
		}
	})
}

func checkScenario(t *testing.T, inputs ...input) {
	t.Helper()
	scenario, err := parseScenario(inputs, &Flags{})
	if err != nil {
		yamltest.ExpectPlace(t, err)
		return
	}
	for _, node := range scenario.Nodes {
		if node.Name == "" || node.Capacity.Validate() != nil || node.Until <= node.At {
			t.Errorf("accepted an invalid node: %+v", node)
		}
	}
	for _, j := range scenario.Jobs {
		if j.Spec.Validate() != nil || j.At < 0 || len(j.Runs) != len(j.Spec.Stages) {
			t.Fatalf("accepted an invalid job: %+v", j)
		}
		for i, runs := range j.Runs {
			if len(runs) != len(j.Spec.Stages[i].AllRoles()) || slices.ContainsFunc(runs, func(r Runs) bool { return slices.Min(r) < 0 }) {
				t.Errorf("stage %d runs for %v", i, runs)
			}
		}
	}
}
