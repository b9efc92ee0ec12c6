package config

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

// skipIfItNamesAFile keeps a fuzzed text from opening paths of its own making.
func skipIfItNamesAFile(t *testing.T, text string) {
	if folded := foldKey(text); strings.Contains(folded, "eachline") || strings.Contains(folded, "queuefile") || strings.Contains(folded, "sparkproperties") {
		t.Skip()
	}
}

var namesTheFile = regexp.MustCompile(`^in(\.yaml|\.csv)(:\d+:|:| has) `)

func expectPlace(t *testing.T, err error) {
	t.Helper()
	if !namesTheFile.MatchString(err.Error()) {
		t.Errorf("the error does not name its place: %v", err)
	}
}

func FuzzJobFile(f *testing.F) {
	f.Add(everyKey)
	f.Add(layered)
	for _, c := range jobMistakes {
		f.Add(c.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		skipIfItNamesAFile(t, text)
		spec, err := (&jobReader{grammar: jobFileGrammar}).parse("in.yaml", []byte(text), &JobFlags{})
		if err != nil {
			expectPlace(t, err)
		} else if spec.Validate() != nil || spec.ValidateCommands() != nil || spec.Tasks() < 1 {
			t.Errorf("accepted an invalid job: %+v", spec)
		}
	})
}

func FuzzJobFlags(f *testing.F) {
	f.Add("--gpu 1/3 --matrix lr=1,2 --env A=b --after-job last,2 --gang --time 1h -- a")
	f.Add("--array 0-9:2%3 --resource fpga=1 --require a=b --preemptible=false a")
	f.Fuzz(func(t *testing.T, args string) {
		skipIfItNamesAFile(t, args)
		if spec, err := loadJobWith("", "", strings.Fields(args)...); err == nil && spec.Validate() != nil {
			t.Errorf("accepted an invalid job: %+v", spec)
		}
	})
}

func FuzzServerFile(f *testing.F) {
	f.Add(serverFile)
	f.Fuzz(func(t *testing.T, text string) {
		skipIfItNamesAFile(t, text)
		if server, err := parseServer("in.yaml", []byte(text)); err != nil {
			expectPlace(t, err)
		} else if server.Sched.Lease <= 0 || server.LogLimit <= 0 || server.Sched.Queues == nil {
			t.Errorf("accepted invalid settings: %+v", server)
		}
	})
}

func FuzzScenarioFile(f *testing.F) {
	f.Add(scenarioFile)
	f.Fuzz(func(t *testing.T, text string) {
		skipIfItNamesAFile(t, text)
		checkScenario(t, input{path: "in.yaml", text: []byte(text)})
	})
}

func FuzzTrace(f *testing.F) {
	for _, text := range []string{nodeList, podList, untimedPodList, itpTrace} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if in, err := newInput("in.csv", []byte(text)); err != nil {
			expectPlace(t, err)
		} else {
			checkScenario(t, in, input{path: "cluster.yaml", text: []byte("nodes: [{}]")})
		}
	})
}

func checkScenario(t *testing.T, inputs ...input) {
	t.Helper()
	scenario, err := parseScenario(inputs, &ScenarioFlags{})
	if err != nil {
		expectPlace(t, err)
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
